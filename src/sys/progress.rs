//! A line per target on the terminal, once a link has taken long enough to make people wonder.

use super::escape;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::IsTerminal;
use std::sync::Once;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

const FIRST_DRAW_AFTER: Duration = Duration::from_secs(2);
const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

pub struct Progress {
    lines: Vec<ProgressLine>,
}

struct ProgressLine {
    bar: ProgressBar,
    started: Once,
}

/// How the work of one line ended.
#[derive(Clone, Copy)]
pub enum Ending {
    Done,
    Cached,
    Failed,
}

impl Progress {
    pub fn hidden() -> Self {
        Self { lines: Vec::new() }
    }

    /// Shows a line for each of `labels` while `work` runs, if standard error is a terminal.
    pub fn during<T>(labels: Vec<String>, work: impl FnOnce(&Self) -> T) -> T {
        if !std::io::stderr().is_terminal() {
            return work(&Self::hidden());
        }

        let display = MultiProgress::with_draw_target(ProgressDrawTarget::hidden());
        let mut progress = Self::hidden();
        for label in labels {
            let bar = ProgressBar::no_length().with_style(style("{msg}")).with_message("waiting");
            let bar = display.add(bar).with_prefix(escape::one_line(&label));
            progress.lines.push(ProgressLine { bar, started: Once::new() });
        }

        thread::scope(|scope| {
            // Dropping the sender, when `work` returns, stops the drawing.
            let (_sender, stop) = mpsc::channel();

            // If there is no thread left to draw them, the lines stay hidden.
            let draw = || progress.draw_until(stop, &display);
            let _ = thread::Builder::new().spawn_scoped(scope, draw);
            work(&progress)
        })
    }

    fn draw_until(&self, stop: Receiver<()>, display: &MultiProgress) {
        let mut wait = FIRST_DRAW_AFTER;
        while stop.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            if display.is_hidden() {
                display.set_draw_target(ProgressDrawTarget::stderr());
            }
            for line in &self.lines {
                line.bar.tick();
            }
            wait = REDRAW_INTERVAL;
        }

        for line in &self.lines {
            line.bar.finish_and_clear();
        }
    }

    /// Starts the clock of a line, unless it runs already.
    pub fn start(&self, index: usize, piece_count: usize) {
        let Some(line) = self.lines.get(index) else { return };
        line.started.call_once(|| {
            line.bar.reset_elapsed();
            line.bar.set_length(piece_count as u64);
            line.bar.set_style(match piece_count {
                0 => style("linking {elapsed}"),
                _ => style("linking {elapsed}, {pos} of {len} pieces done"),
            });
        });
    }

    pub fn finish_piece(&self, index: usize) {
        if let Some(line) = self.lines.get(index) {
            line.bar.inc(1);
        }
    }

    pub fn finish(&self, index: usize, ending: Ending) {
        let Some(line) = self.lines.get(index) else { return };
        let state = match ending {
            Ending::Done => "done",
            Ending::Cached => "cached",
            Ending::Failed => "failed",
        };
        line.bar.set_message(format!("{state:7} {:.1}s", line.bar.elapsed().as_secs_f32()));
        line.bar.set_style(style("{msg}"));
    }
}

fn style(state: &str) -> ProgressStyle {
    let template = format!("offlink: {{prefix:24}} {state}");
    ProgressStyle::with_template(&template).expect("the template is fixed")
}
