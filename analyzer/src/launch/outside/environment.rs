//! Gives the child the environment that it would have had in its parent's place.

use heapstats_dumper::internal::{HIDDEN_PREFIX, sys};
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// The variables by which a service manager says which process its sockets, its watchdog and its notices are for.
const NAME_THE_PROCESS: [&CStr; 3] = [c"LISTEN_PID", c"WATCHDOG_PID", c"SYSTEMD_EXEC_PID"];

/// Has the child put its own id where this process's is, and take back the variables that were hidden from our loader.
///
/// The id is known only after the fork. `command` must change no variable itself, or it would ignore these changes.
pub fn prepare_child(command: &mut Command) {
    let own = std::process::id().to_string();
    let names_us = |name: &&CStr| name.to_str().ok().and_then(std::env::var_os).is_some_and(|value| value == *own);
    let renumbered = Vec::from_iter(NAME_THE_PROCESS.into_iter().filter(names_us));
    let hidden = Vec::from_iter(std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        let names = [name.strip_prefix(HIDDEN_PREFIX)?, &name].map(|name| CString::new(name).ok());
        let [Some(own_name), Some(hidden_name)] = names else { return None };
        Some((own_name, hidden_name, CString::new(value.into_vec()).ok()?))
    }));
    // SAFETY: libc's fork leaves its allocator usable, no other thread changes the environment, and all strings end in NUL.
    unsafe {
        command.pre_exec(move || {
            let pid = sys::Text::<16>::new(format_args!("{}", sys::pid()));
            for name in &renumbered {
                libc::setenv(name.as_ptr(), pid.c_str().as_ptr(), 1);
            }
            for (own_name, hidden_name, value) in &hidden {
                libc::unsetenv(hidden_name.as_ptr());
                libc::setenv(own_name.as_ptr(), value.as_ptr(), 1);
            }
            Ok(())
        });
    }
}
