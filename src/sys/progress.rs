//! A line per target on the terminal, once a link has taken long enough to make people wonder.

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const DELAY: Duration = Duration::from_secs(2);
const REFRESH: Duration = Duration::from_millis(250);

pub struct Progress {
    lines: Vec<ProgressBar>,
}

impl Progress {
    /// Shows a line per name while `work` runs, unless `wanted` is false or nobody watches.
    pub fn during<T>(names: Vec<String>, wanted: bool, work: impl FnOnce(&Self) -> T) -> T {
        if !wanted || !std::io::stderr().is_terminal() {
            return work(&Self { lines: Vec::new() });
        }
        let display = MultiProgress::with_draw_target(ProgressDrawTarget::hidden());
        let line = |name| {
            let line = ProgressBar::no_length().with_style(style("{msg}")).with_message("waiting");
            display.add(line).with_prefix(name)
        };
        let progress = Self { lines: names.into_iter().map(line).collect() };
        let (finished, is_finished) = mpsc::channel::<()>();
        let (display, lines) = (&display, &progress.lines);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut wait = DELAY;
                while is_finished.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                    if display.is_hidden() {
                        display.set_draw_target(ProgressDrawTarget::stderr());
                    }
                    lines.iter().for_each(ProgressBar::tick);
                    wait = REFRESH;
                }
                lines.iter().for_each(ProgressBar::finish_and_clear);
            });
            let _finished_on_drop = finished;
            work(&progress)
        })
    }

    pub fn start(&self, index: usize) {
        if let Some(line) = self.lines.get(index) {
            line.reset_elapsed();
            line.set_style(style("linking {elapsed}"));
        }
    }

    pub fn finish(&self, index: usize, state: &str) {
        if let Some(line) = self.lines.get(index) {
            line.set_message(format!("{state:7} {:.1}s", line.elapsed().as_secs_f32()));
            line.set_style(style("{msg}"));
        }
    }
}

fn style(state: &str) -> ProgressStyle {
    ProgressStyle::with_template(&format!("offlink: {{prefix:24}} {state}"))
        .expect("a fixed template")
}
