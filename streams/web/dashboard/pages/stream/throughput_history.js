// Derives time series of throughput and lag from the cumulative counters in each worker's status.

export const HISTORY_DURATION_MS = 300_000;
/** Counter snapshots that are further apart give no rate, and leave a gap in the series. */
const MAX_SAMPLE_INTERVAL_MS = 45_000;
/** Events arrive in batches, so a rate over a shorter interval is mostly noise. */
const MIN_SAMPLE_INTERVAL_MS = 500;

export class ThroughputHistory {
  /** Oldest first. Each is `{ timeMs, acceptedPerSecond, refusedPerSecond, lagSeconds, hasGapBefore }`. */
  samples = [];
  /** The sample from the last `recordStatuses`, or null if no worker had a recent snapshot to compare with. */
  latestSample = null;
  /** Each worker's last `{ timeMs, accepted, refused, acceptedPerSecond }`. */
  #snapshotsByAddress = new Map();
  #lastRecordTimeMs = -Infinity;

  /** Add a sample from the `workers` of a /v1/workers response that arrived at `timeMs`. */
  recordStatuses(workers, timeMs) {
    if (Math.abs(timeMs - this.#lastRecordTimeMs) < MIN_SAMPLE_INTERVAL_MS) return;
    this.#lastRecordTimeMs = timeMs;
    const hasGapBefore = timeMs - this.samples.at(-1)?.timeMs > MAX_SAMPLE_INTERVAL_MS;
    const sample = { timeMs, acceptedPerSecond: 0, refusedPerSecond: 0, lagSeconds: 0, hasGapBefore };
    let hasRates = false;
    for (const { address, status } of workers.filter((worker) => worker.status)) {
      const snapshot = { timeMs, accepted: status.accepted, refused: status.refused };
      const rates = computeRates(this.#snapshotsByAddress.get(address), snapshot);
      if (rates) {
        sample.acceptedPerSecond += rates.acceptedPerSecond;
        sample.refusedPerSecond += rates.refusedPerSecond;
        hasRates = true;
      }
      sample.lagSeconds = Math.max(sample.lagSeconds, status.lag_seconds);
      this.#snapshotsByAddress.set(address, { ...snapshot, acceptedPerSecond: rates?.acceptedPerSecond });
    }
    this.latestSample = hasRates ? sample : null;
    this.samples = this.samples.filter((oldSample) => timeMs - oldSample.timeMs <= HISTORY_DURATION_MS);
    if (hasRates) this.samples.push(sample);
  }

  /** Return the latest rate of accepted events of the worker at `address`, or undefined if it has none. */
  getAcceptedPerSecond(address) {
    return this.#snapshotsByAddress.get(address)?.acceptedPerSecond;
  }
}

/** Return the event rates between two snapshots, or null if `previous` is missing, too old or not earlier. */
function computeRates(previous, current) {
  if (!previous) return null;
  const elapsedMs = current.timeMs - previous.timeMs;
  if (elapsedMs <= 0 || elapsedMs > MAX_SAMPLE_INTERVAL_MS) return null;
  // A counter that decreased was reset to 0 by a restart.
  const hasRestarted = current.accepted < previous.accepted || current.refused < previous.refused;
  const baseline = hasRestarted ? { accepted: 0, refused: 0 } : previous;
  return {
    acceptedPerSecond: (1000 * (current.accepted - baseline.accepted)) / elapsedMs,
    refusedPerSecond: (1000 * (current.refused - baseline.refused)) / elapsedMs,
  };
}
