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
