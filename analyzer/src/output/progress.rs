//! Shows what the command is doing: a bar on a terminal once the work has taken a while, or timings on request.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How long the work must take before the bar appears, and how often it is drawn.
const DELAY: Duration = Duration::from_millis(300);

/// The display of the current stage. Dropping it clears the terminal's line, so that results can be printed.
pub struct Progress(Arc<Display>);

enum Display {
    Bar(ProgressBar),
    /// The current stage, and when it started.
    Timings(Mutex<Option<(&'static str, Instant)>>),
}

impl Progress {
    /// A bar for so many `stages`, or with `timings` a line at the end of each stage.
    pub fn new(stages: usize, timings: bool) -> Self {
        if timings {
            return Self(Arc::new(Display::Timings(Mutex::new(None))));
        }
        let bar = ProgressBar::hidden();
        bar.set_length(stages as u64);
        if let Ok(style) = ProgressStyle::with_template("{bar:30} {msg} {elapsed}") {
            bar.set_style(style);
        }
        // The bar would draw over the log.
        if !log::log_enabled!(log::Level::Info) {
            let bar = bar.downgrade();
            std::thread::spawn(move || {
                std::thread::sleep(DELAY);
                if let Some(bar) = bar.upgrade().filter(|bar| !bar.is_finished()) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    bar.enable_steady_tick(DELAY);
                }
            });
        }
        Self(Arc::new(Display::Bar(bar)))
    }

    /// A function that starts the stage of the given name.
    pub fn listener(&self) -> impl Fn(&'static str) + Send + Sync + use<> {
        let display = self.0.clone();
        move |stage| display.advance(Some(stage))
    }
}

impl Display {
    /// Ends the current stage, and starts the `next` one if there is one.
    fn advance(&self, next: Option<&'static str>) {
        match (self, next) {
            (Self::Bar(bar), Some(stage)) => {
                bar.set_message(stage);
                bar.inc(1);
            }
            (Self::Bar(bar), None) => bar.finish_and_clear(),
            (Self::Timings(current), _) => {
                let Ok(mut current) = current.lock() else { return };
                if let Some((stage, start)) =
                    std::mem::replace(&mut *current, next.map(|stage| (stage, Instant::now())))
                {
                    super::advise(format_args!("{stage}: {:.4} s", start.elapsed().as_secs_f64()));
                }
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.advance(None);
    }
}

/// A line that says what the command waits for. A terminal keeps it up to date, and a log gets it only when it is renewed.
#[cfg(captures)]
pub struct StatusLine {
    /// It is hidden unless standard error is a terminal.
    bar: ProgressBar,
    is_due: bool,
}

#[cfg(captures)]
impl StatusLine {
    /// A line that is still empty.
    pub fn new() -> Self {
        let bar = if log::log_enabled!(log::Level::Info) { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        ProgressStyle::with_template("{elapsed} {wide_msg}").into_iter().for_each(|style| bar.set_style(style));
        Self { bar: bar.with_finish(indicatif::ProgressFinish::AndClear), is_due: true }
    }

    /// Shows `text`.
    pub fn show(&mut self, text: &str) {
        self.bar.set_message(crate::words::printable(text).into_owned());
        if std::mem::take(&mut self.is_due) && self.bar.is_hidden() {
            super::advise(text);
        }
    }

    /// Has a log get the next text.
    pub fn renew(&mut self) {
        self.is_due = true;
    }

    /// Prints a `line` that stays.
    pub fn print(&mut self, line: impl std::fmt::Display) {
        self.bar.suspend(|| super::advise(line));
        self.renew();
    }
}
