//! The leaks that many programs have, each as a pattern of steps and types, a name and a remedy.
//!
//! A match adds the last line of a finding's evidence. It changes no size, no holder and no order.

/// One well-known leak.
struct KnownLeak {
    /// Signs that the chain from the root has in this order. The last is at the pile, or below it.
    signs: &'static [Sign],
    name: &'static str,
    remedy: &'static str,
}

/// What one step of a chain must have. A text is alternatives with `|` between them, and each is a part of a name; `^`
/// and `$` stand for its start and its end.
enum Sign {
    Step(&'static str),
    Type(&'static str),
    /// It enters a cycle of objects that count their references, as those of an `Rc` or a `shared_ptr` do.
    CountedCycle,
    Any,
}

use Sign::{Any, CountedCycle, Step, Type};

/// The first that matches counts.
const KNOWN_LEAKS: [KnownLeak; 18] = [
    // Python
    KnownLeak {
        signs: &[Step(".__traceback__"), Type("^frame of ")],
        name: "A kept exception keeps its frames' locals.",
        remedy: "Drop it, or the future that has it, once it is handled; or keep only its text.",
    },
    KnownLeak {
        signs: &[Type("^type$"), Type("functools._lru_cache_wrapper"), Step("[keys]|.key$")],
        name: "`lru_cache` on a method keeps each `self`.",
        remedy: "Use `cached_property`, or a cache in each instance.",
    },
    KnownLeak {
        signs: &[Type("^_asyncio.Task$|^asyncio.tasks.Task$"), Type("^coroutine ")],
        name: "A task that waits for ever keeps its locals.",
        remedy: "Give the wait a timeout, or cancel the task.",
    },
    KnownLeak {
        signs: &[Step("matplotlib._pylab_helpers."), Step(".figs"), Any],
        name: "pyplot keeps each figure until it is closed.",
        remedy: "Call `pyplot.close(figure)`, or make a `Figure` without pyplot.",
    },
    KnownLeak {
        signs: &[Type("^sqlalchemy.util._collections.ScopedRegistry"), Type("Session$")],
        name: "A `scoped_session` keeps a session for each scope.",
        remedy: "Call its `remove()` at the end of each request.",
    },
    KnownLeak {
        signs: &[Type(" of google._upb.")],
        name: "A protobuf message's arena only grows: setting a field frees nothing.",
        remedy: "Make a new message each time, or copy it into one now and then.",
    },
    // Go
    KnownLeak {
        signs: &[Step(".children"), Type("^context.cancelCtx$|^context.timerCtx$")],
        name: "A context stays in its parent until it is cancelled.",
        remedy: "Defer the `cancel` that `WithCancel` or `WithTimeout` returns.",
    },
    KnownLeak {
        signs: &[Step("http.(*persistConn).readLoop, blocked in a select")],
        name: "A response whose body is open keeps its connection and two goroutines.",
        remedy: "Close `Body` on every path, errors too.",
    },
    // JavaScript
    KnownLeak {
        signs: &[Type("^Promise$"), Type("^Function$"), Type("^Promise$")],
        name: "A promise that never settles keeps each `Promise.race` that it has been in, with its result.",
        remedy: "Race a new promise each time.",
    },
    KnownLeak {
        signs: &[Step("^._events$|[listeners]"), Type("^Function")],
        name: "A listener keeps its closure for as long as its emitter lives.",
        remedy: "Remove it with `off` or `removeEventListener`, or add it with `once`.",
    },
    KnownLeak {
        signs: &[Type("^Timeout$"), Step("._onTimeout")],
        name: "A timer keeps its callback's closure until it is cleared.",
        remedy: "Call `clearInterval` or `clearTimeout` when its work is done.",
    },
    // Java
    KnownLeak {
        signs: &[Step("^.threadLocals$|^.inheritableThreadLocals$"), Step("^.value$")],
        name: "A `ThreadLocal`'s value lives as long as its thread, and a pool's threads stay.",
        remedy: "Call `remove()` in a `finally`.",
    },
    KnownLeak {
        signs: &[Step("^(class)$|^(class loader)$|^(defined class)$")],
        name: "One object keeps its class loader, with all its classes and their static fields.",
        remedy: "Drop this reference when the code is unloaded.",
    },
    KnownLeak {
        signs: &[Step("^(waiting for finalize)$"), Any],
        name: "One thread runs all finalizers, and it has fallen behind.",
        remedy: "Close these objects where they are used, and drop `finalize()`.",
    },
    KnownLeak {
        signs: &[Type("org.eclipse.jetty."), Step("._sessions"), Type("Session$")],
        name: "An HTTP session stays until it expires, and by default in Jetty it never does.",
        remedy: "Set a maximum inactive interval, or make no session for such requests.",
    },
    // Rust and C++
    KnownLeak {
        signs: &[CountedCycle],
        name: "Objects that count references to each other are never freed.",
        remedy: "Make one reference of the cycle a `Weak` or a `weak_ptr`.",
    },
    KnownLeak {
        signs: &[Type("mpsc::unbounded::Semaphore>|Counter<Channel<"), Type("Block<"), Any],
        name: "An unbounded channel keeps all that its receiver has not taken.",
        remedy: "Give it a bound, so that senders wait.",
    },
    KnownLeak {
        signs: &[Type("tracing_subscriber::registry::sharded::DataInner"), Any],
        name: "A span stays in the registry until its last handle is dropped, and so do its parents.",
        remedy: "Look for a `Span` that is kept or forgotten.",
    },
];

/// One step of a chain, as the signs see it.
pub struct Link<'a> {
    pub step: &'a str,
    pub type_name: &'a str,
    /// Whether the step enters a cycle of objects that count their references.
    pub is_counted_cycle: bool,
}

impl Sign {
    fn matches(&self, link: &Link) -> bool {
        let has = |name: &str, texts: &str| {
            let name = format!("^{name}$");
            texts.split('|').any(|text| name.contains(text))
        };
        match *self {
            Step(texts) => has(link.step, texts),
            Type(texts) => has(link.type_name, texts),
            CountedCycle => link.is_counted_cycle,
            Any => true,
        }
    }
}

/// The name and the remedy of the well-known leak that `chain` is, if it is one. Its pile is at the position `pile`.
pub fn line_for(chain: &[Link], pile: usize) -> Option<String> {
    let is_match = |leak: &&KnownLeak| {
        let mut links = chain.iter().enumerate();
        let mut signs = leak.signs.iter().zip((0..leak.signs.len()).rev());
        signs.all(|(sign, later)| links.any(|(at, link)| (later > 0 || at >= pile) && sign.matches(link)))
    };
    KNOWN_LEAKS.iter().find(is_match).map(|leak| format!("{} {}", leak.name, leak.remedy))
}

#[test]
fn a_pattern_must_come_in_order_and_reach_the_pile() {
    let link = |step, type_name| Link { step, type_name, is_counted_cycle: false };
    let chain = [
        link("KEPT", "list"),
        link(".__traceback__", "traceback"),
        link(".tb_frame", "frame of f"),
        link(".rows", "dict"),
    ];
    assert_eq!([1, 2, 3].map(|pile| line_for(&chain, pile).is_some()), [true, true, false]);
    assert_eq!(line_for(&[link(".tb_frame", "frame of f"), link(".__traceback__", "traceback")], 0), None);
}
