//! Keeps a dump from costing the program its transparent huge pages.

use super::workspace::Workspace;
use super::{faults, sandbox};
use crate::sys::{self, Child, HugePages};

/// The huge pages that the program had at a fork. Drop this once the worker has ended, and it has them again.
pub struct Kept(Option<HugePages>, &'static Workspace);

impl Kept {
    /// For the supervisor: notes the huge pages of the `worker` that has just been forked.
    pub fn note(worker: i32, workspace: &'static Workspace) -> Self {
        let mut pages = None;
        in_helper(workspace, &mut || pages = HugePages::of(worker));
        Self(pages, workspace)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if let Some(pages) = &self.0 {
            in_helper(self.1, &mut || pages.restore(sys::pid()));
        }
    }
}

/// Runs `work` in a process that shares only the program's memory, so that a sandbox that kills it kills only it.
fn in_helper(workspace: &Workspace, work: &mut dyn FnMut()) {
    let mut run = || {
        faults::forbid_core_files();
        if sys::leave_descriptors_behind().is_ok() {
            work();
        }
    };
    if sandbox::may_try_ptrace() {
        // SAFETY: the helper has left its stack, and the supervisor blocks all signals.
        let _ = unsafe { sys::run_and_wait(Child::Process, workspace.helper_stack_top(), &mut run) };
    }
}
