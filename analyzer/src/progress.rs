//! What the analyzer is doing: a bar on a terminal once the work has taken a while, or timings on request.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The stages of one dump's analysis, from loading to writing.
const STAGES: u64 = 8;
const PATIENCE: Duration = Duration::from_millis(300);

pub struct Progress {
    bar: ProgressBar,
    /// The current stage and its start, if timings are printed.
    timed: Option<Mutex<Option<(&'static str, Instant)>>>,
}

impl Progress {
    pub fn silent() -> Self {
        Self { bar: ProgressBar::hidden(), timed: None }
    }

    pub fn new(dumps: usize, timings: bool) -> Self {
        if timings {
            return Self { bar: ProgressBar::hidden(), timed: Some(Mutex::new(None)) };
        }
        let progress = Self::silent();
        progress.bar.set_length(STAGES * dumps as u64);
        if let Ok(style) = ProgressStyle::with_template("{bar:30} {msg} {elapsed}") {
            progress.bar.set_style(style);
        }
        let bar = progress.bar.downgrade();
        std::thread::spawn(move || {
            std::thread::sleep(PATIENCE);
            if let Some(bar) = bar.upgrade().filter(|bar| !bar.is_finished()) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(PATIENCE);
            }
        });
        progress
    }

    pub fn stage(&self, name: &'static str) {
        self.bar.set_message(name);
        self.bar.inc(1);
        self.time(Some((name, Instant::now())));
    }

    /// Clears the bar, so that results can be printed.
    pub fn finish(&self) {
        self.bar.finish_and_clear();
        self.time(None);
    }

    fn time(&self, next: Option<(&'static str, Instant)>) {
        let current = self.timed.as_ref().and_then(|timed| timed.lock().ok());
        if let Some((name, start)) = current.and_then(|mut current| std::mem::replace(&mut *current, next)) {
            crate::output::advise(format_args!("{name}: {:.4} s", start.elapsed().as_secs_f64()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.finish();
    }
}
