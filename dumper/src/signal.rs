//! The signals that can ask for a dump, and their names.

use crate::Error;
use std::ffi::c_int;

/// A signal that can ask for a dump. Parses from `HUP`, `SIGUSR2`, `RTMIN+3` or a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub(crate) c_int);

/// The signals that can be caught, and that no fault or child raises.
const NAMES: [(&str, c_int); 14] = [
    ("HUP", libc::SIGHUP),
    ("INT", libc::SIGINT),
    ("QUIT", libc::SIGQUIT),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("ALRM", libc::SIGALRM),
    ("TERM", libc::SIGTERM),
    ("STKFLT", libc::SIGSTKFLT),
    ("URG", libc::SIGURG),
    ("VTALRM", libc::SIGVTALRM),
    ("PROF", libc::SIGPROF),
    ("WINCH", libc::SIGWINCH),
    ("IO", libc::SIGIO),
    ("PWR", libc::SIGPWR),
];

impl Signal {
    /// SIGHUP, the default.
    pub const HUP: Self = Self(libc::SIGHUP);
    /// SIGUSR1.
    pub const USR1: Self = Self(libc::SIGUSR1);
    /// SIGUSR2.
    pub const USR2: Self = Self(libc::SIGUSR2);

    /// The signal's number, as `kill` takes it.
    pub fn number(self) -> i32 {
        self.0
    }

    /// Parses a signal's name or number. It allocates nothing, because the preload library calls it inside the program.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let after = |text: &'_ str, prefix: &str| {
            text.get(..prefix.len()).is_some_and(|head| head.eq_ignore_ascii_case(prefix))
        };
        let name = if after(text, "SIG") { &text[3..] } else { text };
        let from = |base: c_int| if name.len() == 5 { Some(base) } else { base.checked_add(name[5..].parse().ok()?) };
        let number = match NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some(&(_, number)) => number,
            None if after(name, "RTMIN") => from(libc::SIGRTMIN())?,
            None if after(name, "RTMAX") => from(libc::SIGRTMAX())?,
            None => name.parse().ok()?,
        };
        let usable =
            NAMES.iter().any(|&(_, known)| known == number) || (libc::SIGRTMIN()..=libc::SIGRTMAX()).contains(&number);
        usable.then_some(Self(number))
    }
}

impl std::str::FromStr for Signal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| {
            Error::invalid(format!("{text:?} cannot be the dump signal; use HUP, USR1, USR2 or RTMIN+n"))
        })
    }
}

impl std::fmt::Display for Signal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match NAMES.iter().find(|&&(_, number)| number == self.0) {
            Some((name, _)) => out.write_str(name),
            None => self.0.fmt(out),
        }
    }
}

#[test]
fn signals_parse_by_name_and_number() {
    assert_eq!(["HUP", "sighup", "1"].map(Signal::parse), [Some(Signal::HUP); 3]);
    assert_eq!(Signal::parse("SIGRTMIN+2"), Some(Signal(libc::SIGRTMIN() + 2)));
    assert_eq!(["KILL", "9", "SEGV", "33", "RTMAX+1", "", "é"].map(Signal::parse), [None; 7]);
}
