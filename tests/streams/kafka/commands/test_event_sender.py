"""Events that `send` produces reach a worker."""

import json

import pytest


@pytest.mark.kafka
def test_send_produces_the_valid_rows_of_a_file_and_reports_the_others(app):
    path = app.directory / "actions.csv"
    path.write_text("ts,job_id,worker_id,action\n1,j,a,hire\n1,j,b,reject\n1,j,c,fire\n")
    result = app.run_command("send", path, "--create")
    assert (result.returncode, result.stdout.strip()) == (3, "2 sent, 1 refused")
    assert "actions.csv:4: action:" in result.stderr
    with app.start_worker() as worker:
        worker.wait_until_settled()
    assert [json.loads(value)["rating"] for value in app.read_table("worker-scores").values()] == [17, -15]
