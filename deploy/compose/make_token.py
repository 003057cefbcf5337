"""Creates a settings file with a random read token, unless it exists, and prints the token: `make_token.py PATH`."""

import secrets
import sys
import tomllib
from pathlib import Path

settings_path = Path(sys.argv[1])
if not settings_path.exists():
    temporary_path = settings_path.with_suffix(".partial")
    temporary_path.touch(0o600)
    temporary_path.write_text(f'[web]\nread_token = "{secrets.token_hex(16)}"\n')
    temporary_path.rename(settings_path)
read_token = tomllib.loads(settings_path.read_text())["web"]["read_token"]
print(f"Dashboard: http://127.0.0.1:8066 with any user name and the password {read_token}")
print("Grafana:   http://127.0.0.1:3000")
