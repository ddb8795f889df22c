//! What HotSpot adds to the instances of some of the JDK's classes, and does not list in a dump.
//!
//! It injects fields (`*_INJECTED_FIELDS` in its `javaClasses.hpp`), and pads what is marked `@Contended`.

use super::layout::Fields;

/// The bytes on each side of a class or a group of fields that is `@Contended`.
pub const PADDING: u64 = 128;

/// The hidden fields and padding that `class` itself adds. `declares` tells its fields, and so the JDK's version.
pub fn fields(class: &str, declares: impl Fn(&str) -> bool) -> Fields {
    match class {
        "java.lang.ClassLoader" | "java.lang.Module" | "java.lang.invoke.MemberName" => [8, 0],
        "java.lang.invoke.ResolvedMethodName" => [8, u64::from(!declares("vmholder"))],
        "java.lang.invoke.MethodHandleNatives$CallSiteContext" => [16, 0],
        "java.lang.invoke.CallSite" if declares("target") && !declares("context") => [16, 0],
        "java.lang.Thread" if declares("holder") => [15, 0],
        "java.lang.Thread" if declares("threadLocalRandomProbe") => [2 * PADDING, 0],
        "java.lang.VirtualThread" if declares("onWaitingList") => [8, 0],
        "jdk.internal.vm.StackChunk" => [14, 1],
        "java.util.concurrent.ConcurrentHashMap$CounterCell"
        | "java.util.concurrent.atomic.Striped64$Cell"
        | "java.util.concurrent.Exchanger$Slot"
        | "java.util.concurrent.ForkJoinPool$WorkQueue" => [2 * PADDING, 0],
        // Its padded group starts with a `long` and ends with an `int`, which leaves two holes.
        "java.util.concurrent.ForkJoinPool" => [2 * PADDING + 8, 0],
        "java.lang.InternalError" => [1, 0],
        _ => [0, 0],
    }
}
