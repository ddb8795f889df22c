use crate::evidence::TraceStep;
pub fn line_for(_: &[TraceStep], _: usize) -> Option<String> { None }
