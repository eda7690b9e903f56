//! Where the time went, in the format of Chrome's trace viewer and Perfetto.

use super::rope::{self, Rope};
use serde::Serialize;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

#[derive(Serialize)]
struct Span {
    name: String,
    ph: &'static str,
    pid: u32,
    tid: usize,
    ts: u128,
    dur: u128,
}

pub struct Trace {
    start: Instant,
    spans: Mutex<Vec<Span>>,
}

impl Trace {
    pub fn start() -> Self {
        Self { start: Instant::now(), spans: Mutex::default() }
    }

    /// Times a stage of the link.
    pub fn stage<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        self.span(0, name.into(), work)
    }

    /// Times `work` on a row of its own, for what runs in parallel.
    pub fn span<T>(&self, row: usize, name: String, work: impl FnOnce() -> T) -> T {
        let ts = self.start.elapsed().as_micros();
        let result = work();
        let span = Span {
            name,
            ph: "X",
            pid: 1,
            tid: row,
            ts,
            dur: self.start.elapsed().as_micros() - ts,
        };
        self.spans.lock().unwrap_or_else(PoisonError::into_inner).push(span);
        result
    }

    /// Writes the spans that took at least `granularity` microseconds, and every target's.
    pub fn save(self, path: &Path, granularity: u64) -> anyhow::Result<()> {
        let mut spans = self.spans.into_inner().unwrap_or_else(PoisonError::into_inner);
        spans.retain(|span| span.tid != 0 || span.dur >= granularity.into());
        let json = serde_json::to_vec(&serde_json::json!({ "traceEvents": spans }))?;
        Rope::from(json).publish(path, rope::PLAIN)
    }
}
