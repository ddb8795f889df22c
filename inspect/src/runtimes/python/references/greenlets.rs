//! The calls of a suspended greenlet. Their frames are in memory that no thread has, and that only the greenlet leads to.

use super::Walker;
use super::frames::Function;
use crate::process::Address;
use crate::runtimes::python::census::Object;
use crate::runtimes::python::classes::Kind;
use std::rc::Rc;

/// The greenlet's state is a C++ object. The pointer to that follows the list of weak references and the dictionary.
const STATE: u64 = 16;
/// No greenlet's state is larger, and none has more calls in progress.
const LARGEST_STATE: u64 = 1024;
const MOST_CALLS: usize = 10_000;

impl Walker<'_> {
    /// Names a suspended `greenlet` after the user's innermost function, or else its first. Adds what its calls hold.
    pub(super) fn greenlet(&mut self, greenlet: Object) {
        let (reader, layout, census) = (self.reader, self.reader.layout, self.context.census);
        let Some(innermost) = self.innermost_frame(greenlet) else { return };
        let has_code = |frame: &Address| {
            let code = census.object_at(reader.word(*frame, layout.frame_code) & !3);
            code.is_some_and(|code| census.class(code.class).kind == Kind::Code)
        };
        // From 3.12 on, a call from C has a frame on the C stack, which another greenlet is using by now. The library
        // leads the chain around those.
        let chain = std::iter::successors(Some(innermost), |&frame| Some(reader.word(frame, layout.frame_caller)));
        let mut named: Option<(Address, Rc<Function>)> = None;
        for address in chain.take(MOST_CALLS).take_while(|frame| reader.lists().is_call(*frame) && has_code(frame)) {
            let frame = self.frame(address, true);
            if named.as_ref().is_none_or(|(_, function)| !function.is_users) {
                named = Some((frame.code, frame.function.clone()));
            }
            // In 3.10 each frame is an object, which has its own references. So is a generator.
            if layout.minor > 10 && self.generator_of(address).is_none() {
                self.frame_in_object(frame);
            }
        }
        named.inspect(|(code, function)| self.name_after(greenlet, "greenlet in", *code, function, true));
    }

    /// The frame that `greenlet` has stopped in. Its state has the frame's object, at a place that differs by version.
    fn innermost_frame(&self, greenlet: Object) -> Option<Address> {
        let (blocks, census) = (self.context.program.blocks, self.context.census);
        let state = self.reader.word(greenlet.address, self.reader.layout.object_size + STATE);
        let size = (blocks.range(blocks.find(state)?).end.checked_sub(state)?).min(LARGEST_STATE);
        let mut objects = self.reader.words(state, size / 8).filter_map(|word| census.object_at(word));
        objects.find(|object| census.class(object.class).kind == Kind::Frame).map(|object| self.frame_of(object))
    }
}
