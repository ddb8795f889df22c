//! The objects that go by their function, because their class says nothing: closures, bound methods, frames and tasks.

use super::Walker;
use super::frames::Function;
use crate::process::Address;
use crate::runtimes::python::census::Object;
use crate::runtimes::python::classes::Kind;

/// The flag of the code of a function that another function defines, and so may make any number of.
const NESTED: i32 = 0x10;

/// The type of the objects that are named after one function.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Title {
    /// `coroutine app.fetch`.
    pub name: String,
    /// The function's `file:line`, or nothing.
    pub location: String,
    pub is_users: bool,
    /// Whether each object is a call that has been suspended.
    pub is_task: bool,
}

impl Walker<'_> {
    /// Gives `object` the type that is the `noun` and the name of `function`, which has that `code`.
    pub(super) fn name_after(&mut self, object: Object, noun: &str, code: Address, function: &Function, is_task: bool) {
        let title = *self.titles.entry((code, object.class)).or_insert_with(|| {
            let Function { name, is_users, file, line, .. } = function;
            // Only their lines tell the lambdas of one function apart.
            let remark = if name.ends_with("<lambda>") { format!(" (line {line})") } else { String::new() };
            let location = if file.is_empty() { String::new() } else { format!("{file}:{line}") };
            let title = Title { name: format!("{noun} {name}{remark}"), location, is_users: *is_users, is_task };
            self.found.titles.insert_full(title).0
        });
        self.found.titled.push((object.block, title));
    }

    /// Names `object` after the function object at `address`.
    fn name_after_function(&mut self, object: Object, noun: &str, address: Address) {
        let layout = self.reader.layout;
        let [code, globals] = [layout.function_code, layout.function_globals].map(|it| self.reader.word(address, it));
        let function = self.function_of(code, globals);
        self.name_after(object, noun, code, &function, false);
    }

    /// Names a `function` after itself, if another one has made it.
    pub(super) fn name_closure(&mut self, function: Object) {
        let (reader, layout) = (self.reader, self.reader.layout);
        if reader.int(reader.word(function.address, layout.function_code), layout.code_flags) & NESTED != 0 {
            self.name_after_function(function, "closure", function.address);
        }
    }

    /// Names a bound `method` after its function, which is its first field.
    pub(super) fn name_method(&mut self, method: Object) {
        let (census, function) =
            (self.context.census, self.reader.word(method.address, self.reader.layout.object_size));
        if census.object_at(function).is_some_and(|it| census.class(it.class).kind == Kind::Function) {
            self.name_after_function(method, "method", function);
        }
    }
}
