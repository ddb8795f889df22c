//! The `heapstats` command.

fn main() -> std::process::ExitCode {
    heapstats_analyzer::main()
}
