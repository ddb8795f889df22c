//! The sampled stacks, with a name and a role for each frame.

use super::roles::{self, Role};
use crate::graph::OrderedMap;
use crate::words;
use heapstats_format::Facts;
use heapstats_format::facts::{Location, SourceFrame};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The most frames of a stack that are kept, with those that were inlined.
const MOST_FRAMES: usize = 512;
/// The most characters of a function's name that are kept, and that a sentence shows.
const NAME_WIDTHS: [usize; 2] = [1000, 50];

/// One place in the program's code. What is unknown is empty, or 0.
#[derive(Debug)]
pub struct Place {
    /// The function's whole name.
    pub function: String,
    /// The path of the source file.
    pub file: String,
    pub line: u32,
    /// The module's name and build id.
    pub module: String,
    pub build_id: String,
    /// The address of a call at this place, as the module's file has it.
    pub address: u64,
    /// The function without its template arguments, or else the module and the address.
    pub name: String,
    pub(super) role: Role,
}

impl Place {
    /// Whether a symbol or the debug info names the function.
    pub fn is_named(&self) -> bool {
        !self.function.is_empty()
    }

    /// Whether the function is `main`, in which nearly every stack ends.
    pub fn is_main(&self) -> bool {
        self.name == "main" || self.name.ends_with("::main")
    }

    /// Whether the frame may say who wanted the memory: it is no wrapper, and not the standard library's.
    pub fn is_telling(&self) -> bool {
        matches!(self.role, Role::Library | Role::User)
    }

    /// The last two parts of the name, which is enough for a sentence: `Cache::insert`.
    pub fn short_name(&self) -> String {
        let parts: Vec<&str> = self.name.split("::").collect();
        let last_named = parts.iter().rposition(|part| !part.starts_with('{') && *part != "operator()").unwrap_or(0);
        let short = parts[last_named.saturating_sub(1)..parts.len().min(last_named + 2)].join("::");
        words::shorten(&short, NAME_WIDTHS[1], "…").into()
    }

    /// ` (ingest.rs:88)`, or nothing if the file is unknown. The line is left out unless it is wanted.
    pub fn source(&self, with_line: bool) -> String {
        match (words::shorten(words::without_folder(&self.file), NAME_WIDTHS[1], "…"), self.line) {
            (file, _) if file.is_empty() => String::new(),
            (file, line @ 1..) if with_line => format!(" ({file}:{line})"),
            (file, _) => format!(" ({file})"),
        }
    }

    /// The name and the source: `ingest::accept (ingest.rs:88)`.
    pub fn label(&self) -> String {
        self.name.clone() + &self.source(true)
    }
}

/// The calls that led to one allocation.
#[derive(Clone, Debug, Default)]
pub struct Stack {
    /// Innermost first. Each comes with the position of its location in the image.
    pub frames: Vec<(Arc<Place>, u32)>,
    /// The frame that says who wanted the memory. A stack without frames has none.
    pub site: Option<Arc<Place>>,
    /// The next function out from the site that is no wrapper, and not the standard library's.
    pub caller: Option<Arc<Place>>,
    /// The site that the stack would have if it were the only one, which is the same in every dump.
    pub own_site: Option<Arc<Place>>,
}

impl Stack {
    /// The places of its frames, innermost first.
    pub fn places(&self) -> impl DoubleEndedIterator<Item = &Arc<Place>> + Clone {
        self.frames.iter().map(|(place, _)| place)
    }
}

/// Each stack among `facts`, without a site yet. Places that have the same function, file and line are the same `Arc`.
pub fn all(facts: &Facts) -> Vec<Stack> {
    let sampling = &facts.sampling;
    let mut places = Places { facts, by_position: FxHashMap::default(), by_label: OrderedMap::default() };
    let at_location: Vec<Vec<Arc<Place>>> = sampling.locations.iter().map(|location| places.at(location)).collect();
    let stack = |locations: &Vec<u32>| {
        let at = |&location: &u32| at_location[location as usize].iter().map(move |place| (place, location));
        let frames = locations.iter().flat_map(at).filter(|(place, _)| place.role != Role::Ours).take(MOST_FRAMES);
        Stack { frames: frames.map(|(place, location)| (place.clone(), location)).collect(), ..Stack::default() }
    };
    sampling.stacks.iter().map(stack).collect()
}

/// Makes each [`Place`] once.
struct Places<'a> {
    facts: &'a Facts,
    /// By the positions in the image of the module, the function and the file, and by the line.
    by_position: FxHashMap<(Option<u32>, [u32; 3]), Arc<Place>>,
    by_label: OrderedMap<(String, String, u32, Role), Arc<Place>>,
}

impl Places<'_> {
    /// The places at `location`, innermost first.
    fn at(&mut self, location: &Location) -> Vec<Arc<Place>> {
        if location.frames.is_empty() {
            return vec![self.make(location, None)];
        }
        let place = |frame: &SourceFrame| {
            let key = (location.module, [frame.function, frame.file, frame.line]);
            let known = self.by_position.get(&key).filter(|place| !place.function.is_empty()).cloned();
            known.unwrap_or_else(|| {
                let place = self.make(location, Some(frame));
                self.by_position.insert(key, place.clone());
                place
            })
        };
        location.frames.iter().map(place).collect()
    }

    fn make(&mut self, location: &Location, frame: Option<&SourceFrame>) -> Arc<Place> {
        let cut = |text: &str| words::shorten(text, NAME_WIDTHS[0], "…").into_owned();
        let name_at = |position: u32| &*self.facts.sampling.names[position as usize];
        let [function, file] = frame.map_or(["", ""], |frame| [frame.function, frame.file].map(name_at));
        let known = location.module.map(|position| &self.facts.modules[position as usize]);
        let (module, address) = (known.map(|module| cut(&module.name)).unwrap_or_default(), location.address);
        let name = match known {
            _ if !function.is_empty() => cut(&roles::plain_name(function)),
            Some(_) => format!("{module}+{address:#x}"),
            None => format!("unloaded or generated code at {address:#x}"),
        };
        // Generated code has no source that a name could lead to.
        let is_library = location.is_in_library || known.is_none() || frame.is_some_and(|frame| frame.is_library);
        let (role, line) = (roles::of(&module, function, file, is_library), frame.map_or(0, |frame| frame.line));
        let build_id =
            known.iter().flat_map(|it| it.build_id.iter().take(64)).map(|byte| format!("{byte:02x}")).collect();
        let place = Place { function: cut(function), file: cut(file), line, module, build_id, address, name, role };
        self.by_label.entry((place.name.clone(), place.file.clone(), line, role)).or_insert(Arc::new(place)).clone()
    }
}
