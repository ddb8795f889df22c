//! Prints what retains most in a dump: `cargo run --example top_retainers -- dump.bin`.

use heapstats_analyzer::Heap;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let heap = Heap::open(std::env::args_os().nth(1).ok_or("name a dump")?)?;
    for holder in heap.holders().take(10) {
        println!("{:>12}  {}", holder.retained_bytes(), holder.name().escape_debug());
    }
    heap.findings().iter().for_each(|finding| println!("{finding}"));
    heap.notes().iter().for_each(|note| println!("note: {note}"));
    Ok(())
}
