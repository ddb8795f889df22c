//! The objects that a question is about, which may name a type, a function, a field or one object.

use super::{Heap, Object, RetentionPaths, Type};
use crate::analysis::certainty::Certainty;
use crate::analysis::paths::Path;
use crate::analysis::retention_paths::Retention;
use crate::analysis::tree::Position;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::BitSet;
use crate::summary::sites::Samples;
use crate::words::{self, parse_id};

impl Heap {
    /// The object that has this `id`, as reports write it: `0x1f40`, `@8000` or `8000`.
    pub fn find_object(&self, id: &str) -> Result<Object<'_>> {
        parse_id(id).and_then(|address| self.object_at(address)).ok_or_else(|| {
            let advice = "ids change between dumps, so take one from this dump's report";
            Error::new(ErrorKind::NotFound, format!("no object has the id {id}; {advice}"))
        })
    }

    /// Finds the paths from the roots to some objects. `subject` is the first of these that the heap has:
    ///
    /// - an object's address, as `0x1f40`, `@8000` or `8000`;
    /// - a type, as for [`Self::find_types`], or a generic one without its arguments if only one matches;
    /// - a field, as `.inbox` or `Session.inbox`, for the objects that it leads to;
    /// - a function, for its closures, frames and tasks, or else for the sampled objects that it has made.
    pub fn why(&self, subject: &str) -> Result<RetentionPaths<'_>> {
        Error::catch_out_of_memory(|| match parse_id(subject) {
            Some(_) => self.find_object(subject).map(|object| self.why_object(object)),
            None => self.find_types(subject).map(|types| self.why_types(&types)).or_else(|error| {
                let found = self.why_generic(subject).or_else(|| self.why_field(subject));
                found.or_else(|| self.why_function(subject)).ok_or(error)
            }),
        })
    }

    /// The paths to the objects at the positions that are `wanted`, which the report calls `subject`.
    fn paths_to(&self, subject: String, wanted: impl Fn(Position) -> bool + Sync, bytes: u64) -> RetentionPaths<'_> {
        let retention = Retention::new(&self.analysis, &self.edges, &wanted);
        let makers = Samples::new(&self.analysis).makers(bytes, |sample| wanted(sample.position));
        RetentionPaths {
            subject,
            certainty: Certainty::Unknown,
            is_lower_bound: false,
            retention,
            makers,
            notes: &self.notes,
        }
    }

    fn why_object(&self, object: Object) -> RetentionPaths<'_> {
        let name = self.analysis.name_of(object.id().0);
        let subject = format!("{name} {}", words::object_id(self.info(), object.address()));
        let bytes = self.analysis.tree.shallow(object.position());
        RetentionPaths { certainty: object.certainty(), ..self.paths_to(subject, |at| at == object.position(), bytes) }
    }

    fn why_types(&self, types: &[Type]) -> RetentionPaths<'_> {
        let mut is_wanted = vec![false; self.analysis.types.ids().len()];
        types.iter().for_each(|wanted| is_wanted[wanted.id().index()] = true);
        let has_wanted_type = |position| self.analysis.types.of(position).is_some_and(|id| is_wanted[id.index()]);
        let subject = types.iter().map(Type::name).collect::<Vec<_>>().join(", ");
        let bytes = types.iter().map(|wanted| self.analysis.totals(wanted.id()).shallow).sum();
        RetentionPaths {
            certainty: types.iter().map(Type::certainty).fold(Certainty::Unknown, Certainty::and),
            is_lower_bound: types.iter().any(Type::is_lower_bound),
            ..self.paths_to(subject, has_wanted_type, bytes)
        }
    }

    /// The paths to the one type that is called `name` but for its arguments.
    fn why_generic(&self, name: &str) -> Option<RetentionPaths<'_>> {
        let is_meant =
            |known: &Type| known.name().split_once(['<', '[']).is_some_and(|it| words::is_short_for(name, it.0));
        let found = Vec::from_iter(self.types().filter(is_meant));
        (found.len() == 1).then(|| self.why_types(&found))
    }

    /// The paths to the objects that a `field` leads to. Its type may come before its dot.
    fn why_field(&self, field: &str) -> Option<RetentionPaths<'_>> {
        let (owner, name) = field.rsplit_once('.').unwrap_or(("", field));
        let paths = &self.analysis.paths;
        self.why_paths(format!("{owner}.{name}"), |path| {
            let owners = [&path.step.declarer, &paths[path.parent?].kind.name];
            let is_owned = owner.is_empty() || owners.iter().any(|known| words::is_short_for(owner, known));
            let mut fields = path.step.name.split('.').skip(1).map(|rest| rest.split(['[', ' ']).next());
            (is_owned && !name.is_empty() && fields.any(|known| known == Some(name))).then_some(())
        })
    }

    /// The paths to the objects that are named after `function`, or whose root is; or else to the samples that it has made.
    fn why_function(&self, function: &str) -> Option<RetentionPaths<'_>> {
        let mentions = |name: &str| {
            let mut words = name.split([' ', ',']).skip(usize::from(!name.contains("::{")));
            words.any(|word| words::is_short_for(function, word.split("::{").next().unwrap_or(word)))
        };
        let types = Vec::from_iter(
            self.types().filter(|known| self.analysis.types[known.id()].kind.is_known && mentions(known.name())),
        );
        if !types.is_empty() {
            return Some(self.why_types(&types));
        }
        let is_its_root = |path: &Path| (path.parent.is_none() && mentions(&path.kind.name)).then_some(());
        let below_roots = |path: &Path| is_its_root(path).or_else(|| is_its_root(&self.analysis.paths[path.parent?]));
        self.why_paths(format!("held by {function}"), below_roots).or_else(|| {
            let (samples, tree) = (Samples::new(&self.analysis), &self.analysis.tree);
            let (mut is_wanted, mut bytes) = (BitSet::new(tree.len()), 0);
            for sample in
                samples.0.iter().filter(|it| it.stack.places().any(|at| words::is_short_for(function, &at.name)))
            {
                is_wanted.insert(sample.position.0);
                bytes += sample.bytes;
            }
            (bytes > 0)
                .then(|| self.paths_to(format!("samples made in {function}"), |at| is_wanted.contains(at.0), bytes))
        })
    }

    /// The paths to the objects at those paths that are `wanted`, if there are any. Their parts do not count.
    fn why_paths(&self, subject: String, wanted: impl Fn(&Path) -> Option<()>) -> Option<RetentionPaths<'_>> {
        let (analysis, paths) = (&self.analysis, &self.analysis.paths);
        let is_wanted = Vec::from_iter(paths.iter().map(|(_, path)| path.own.objects > 0 && wanted(path).is_some()));
        let bytes = paths.iter().filter(|(id, _)| is_wanted[id.index()]).map(|(_, path)| path.own.bytes).sum();
        let is_there = |at: Position| {
            let id = analysis.placement.of(at);
            is_wanted[id.index()]
                && (paths[id].parent.is_none() || !analysis.steps.traits(analysis.steps.to(at)).is_part)
        };
        is_wanted.contains(&true).then(|| self.paths_to(subject, is_there, bytes))
    }
}
