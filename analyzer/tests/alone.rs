//! What a watchpoint costs a program that has a processor to itself. Cargo runs this file's one test with no other beside it.
//!
//! Each switch of threads sets the debug registers. So a program that shares its processor is slowed, even if it only computes.

#[path = "main/growing.rs"]
mod growing;
#[allow(dead_code)]
#[path = "main/support.rs"]
mod support;

use growing::{assert_line, built, start, watch_with_log};

#[test]
fn a_watchpoint_waits_for_a_rare_write_unless_it_slows_the_program() {
    let folder = built(&["-g"]);
    for (mode, is_costly) in [("computes", false), ("copies", cfg!(target_arch = "x86_64"))] {
        let program = start(&folder, &["./program", mode]);
        let (answer, log) = watch_with_log(&folder, &program, &["--every", "1s"]);
        assert_eq!(log.contains("the allowance is spent"), is_costly, "{mode}: {log}");
        if !is_costly {
            assert_line(&answer, "programs/growing.c", mode, "addition");
        }
    }
}
