//! Where the time went, in the format of Chrome's trace viewer and Perfetto.

use super::output;
use super::rope::Rope;
use serde::Serialize;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

/// The stages of the link share this row, and what runs in parallel has the rows after it.
const STAGE_ROW: usize = 0;

/// A "complete event" of the Trace Event Format.
#[derive(Serialize)]
struct Span {
    name: String,
    #[serde(rename = "ph")]
    phase: &'static str,
    #[serde(rename = "pid")]
    process: u32,
    #[serde(rename = "tid")]
    row: usize,
    #[serde(rename = "ts")]
    start_microseconds: u128,
    #[serde(rename = "dur")]
    microseconds: u128,
}

pub struct Trace {
    start: Instant,
    spans: Mutex<Vec<Span>>,
}

impl Trace {
    pub fn start() -> Self {
        Self { start: Instant::now(), spans: Mutex::default() }
    }

    /// Does `work`, and records it as a stage of the link.
    pub fn stage<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add(STAGE_ROW, name.into(), start..Instant::now());
        result
    }

    /// Records the `index`th of several things that ran at once.
    pub fn add_parallel(&self, index: usize, name: String, time: Range<Instant>) {
        self.add(STAGE_ROW + 1 + index, name, time);
    }

    fn add(&self, row: usize, name: String, time: Range<Instant>) {
        let span = Span {
            name,
            phase: "X",
            process: 1,
            row,
            start_microseconds: (time.start - self.start).as_micros(),
            microseconds: (time.end - time.start).as_micros(),
        };
        self.spans.lock().unwrap_or_else(PoisonError::into_inner).push(span);
    }

    /// Writes the trace, without the stages that took less than `granularity` microseconds.
    pub fn save(self, path: &Path, granularity: u64) -> anyhow::Result<()> {
        let mut spans = self.spans.into_inner().unwrap_or_else(PoisonError::into_inner);
        spans.retain(|span| span.row != STAGE_ROW || span.microseconds >= granularity.into());

        let json = serde_json::to_vec(&serde_json::json!({ "traceEvents": spans }))?;
        output::publish(&Rope::from(json), path)
    }
}
