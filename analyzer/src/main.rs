//! The `heapstats` command.

#[cfg(captures)]
#[global_allocator]
static ALLOCATOR: heapstats_dumper::internal::PagingAllocator = heapstats_dumper::internal::PagingAllocator;

fn main() -> std::process::ExitCode {
    heapstats_analyzer::main()
}
