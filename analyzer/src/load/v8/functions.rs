//! Names closures after their functions, and tells the user's classes and functions from libraries' by their scripts.
//!
//! A snapshot's `locations` have the script and the line of each closure's function, and of each object's constructor.

use super::Names;
use super::json::Scanner;
use super::meta::{MAX_FIELDS, NodeKind};
use super::numbers::{Numbers, records};
use super::vocabulary::Vocabulary;
use crate::graph::{Graph, Node, OrderedMap};
use anyhow::Result;
use heapstats_format::facts::{TypeFacts, UserType};
use heapstats_format::{Type, TypeId};
use heapstats_notation::libraries;
use rustc_hash::{FxHashMap, FxHashSet};

/// A function that has fewer closures stays a `Function`. A program has thousands that it never makes again.
const MANY_CLOSURES: usize = 4;
/// How the names of scripts end that are files. The address of a page that has a script in it may be data.
const EXTENSIONS: [&str; 7] = [".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx"];

/// Where a function starts: its script's id, its line and its column, both from 0.
type Place = [u32; 3];

/// The places of all closures, and of one object for each name of a class.
#[derive(Default)]
pub struct Locations {
    closures: OrderedMap<Place, Vec<Node>>,
    objects: Vec<(Node, Place)>,
}

impl Locations {
    /// Reads the array at which `scanner` is.
    pub fn read(scanner: &mut Scanner, names: &Names) -> Result<Self> {
        let (mut found, [count, stride]) = (Self::default(), names.meta.nodes.map(|number| number as u64));
        let Some((fields, [object, script, line, column])) = names.meta.location_fields else { return Ok(found) };
        let array = &scanner.rest[..memchr::memchr(b']', scanner.rest).unwrap_or(0)];
        let length = (memchr::memchr_iter(b',', array).count() + 1) / fields;
        let parse = |length: usize, mut numbers: Numbers| {
            let (mut record, mut kept, mut classes) = ([0; MAX_FIELDS], Vec::new(), FxHashSet::default());
            for _ in 0..length {
                numbers.fill(&mut record[..fields])?;
                let Some(node) = Some(record[object] / stride).filter(|&node| node < count) else { continue };
                if names.kind(node as Node) == NodeKind::Closure || classes.insert(names.names[node as usize]) {
                    kept.push((node as Node, [script, line, column].map(|field| record[field] as u32)));
                }
            }
            Ok(kept)
        };
        let pieces = if length == 0 { Vec::new() } else { records(scanner, [length, fields], |length| length, parse)? };
        for (node, place) in pieces.into_iter().flatten() {
            match names.kind(node) {
                NodeKind::Closure => found.closures.entry(place).or_default().push(node),
                _ => found.objects.push((node, place)),
            }
        }
        Ok(found)
    }

    /// Gives the closures of `graph` their types, and records where its types are declared and whose they are.
    pub fn apply(&self, graph: &mut Graph, names: &Names, vocabulary: &Vocabulary) {
        let mut scripts = FxHashMap::default();
        for ([script, ..], closures) in &self.closures {
            scripts.entry(*script).or_insert_with(|| script_of(graph, names, closures[0]));
        }
        let source = |[script, line, _]: Place| Some((scripts.get(&script)?.as_deref()?, u64::from(line) + 1));
        let nodes = &mut graph.nodes;
        let of_object = |&(node, place)| Some((nodes.objects.types.get(node as usize), source(place)?));
        let mut declared = OrderedMap::from_iter(self.objects.iter().filter_map(of_object));
        declared.retain(|&id, _| !nodes.catalog.types[id as usize].generic);
        let many = Vec::from_iter(self.closures.iter().filter(|(_, closures)| closures.len() >= MANY_CLOSURES));
        nodes.objects.types.widen(nodes.catalog.types.len() + many.len());
        for (&place, closures) in many {
            let name =
                Some(names.name(closures[0])).filter(|name| name.split('.').all(|it| vocabulary.has_in_code(it)));
            let file = source(place)
                .map(|(path, line)| format!("({}:{line})", path.rsplit(['/', '\\']).next().unwrap_or(path)));
            if name.is_some() || file.is_some() {
                let id = nodes.catalog.types.len() as u32;
                let words = Vec::from_iter(["Function".into()].into_iter().chain(name).chain(file));
                nodes.catalog.types.push(Type::named(words.join(" ")));
                closures.iter().for_each(|&node| nodes.objects.types.set(node as usize, id));
                declared.extend(source(place).map(|source| (id, source)));
            }
        }
        for (id, (path, line)) in declared {
            let mut facts = TypeFacts::new(TypeId(id));
            facts.location = format!("{path}:{line}");
            nodes.facts.types.push(facts);
            let is_users = libraries::of_path(&path.replace('\\', "/")).is_none();
            nodes.facts.authorship.types.extend(is_users.then(|| UserType::new(TypeId(id), false)));
        }
    }
}

/// The path of the script that has the function of `closure`, if it is a file or a part of Node.
fn script_of(graph: &Graph, names: &Names, closure: Node) -> Option<String> {
    let follow = |node: Node, label: &str| {
        let mut edges = graph.edges.of(node);
        edges.find(|&edge| graph.label(edge).name.starts_with(label)).map(|edge| graph.edges.target(edge))
    };
    let name = names.name(follow(follow(closure, "(shared)")?, "(script")?);
    let path = name.trim_start_matches("system / Script / ").split(['?', '#']).next()?;
    let is_file = EXTENSIONS.iter().any(|extension| path.ends_with(extension)) && !path.starts_with("data:");
    // Of an address, only the end says anything of the code.
    let end =
        path.find("/node_modules/").or(path.rfind('/')).filter(|_| path.starts_with("http")).map_or(0, |at| at + 1);
    (is_file || path.starts_with("node:")).then(|| path[end..].into())
}
