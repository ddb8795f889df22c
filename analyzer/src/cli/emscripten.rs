/// Print the link option that gives an Emscripten module `Module.heapstats`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emcc -g -O2 app.c -o app.js $(heapstats emscripten)")]
pub struct Arguments {
    /// The compiler that the module is built with
    #[arg(long, value_name = "PROGRAM", default_value = "emcc")]
    pub emcc: std::path::PathBuf,
}
