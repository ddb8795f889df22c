//! Which member of a union is in use. An enum beside the union may say so by its names; otherwise memory must tell.

use super::field_words::words;
use super::sibling::{Sibling, Tags};
use super::{Action, Case, Plans, Step, Ty};
use crate::debuginfo::{Entry, Language, Member, NumberField};
use crate::runtimes::dwarf::paths::Path;

/// The shortest name that may be an abbreviation of another, as `str` is of `string`.
const SHORTEST_ABBREVIATION: usize = 3;

/// A union that has several members with pointers, and no tag that is understood.
#[derive(Clone, Copy)]
pub struct Union<'a> {
    pub ty: Ty,
    pub size: u64,
    /// Values whose tags are equal have the same member in use.
    pub tags: Tags,
    pub members: &'a [Alternative<'a>],
}

/// One member of a [`Union`].
#[derive(Clone, Copy)]
pub struct Alternative<'a> {
    pub ty: Ty,
    pub steps: &'a [Step<'a>],
}

impl<'a> Plans<'a> {
    /// The steps of a `union`, which is `whole`. The names of a library's members are `hidden`.
    pub(super) fn union(&mut self, union: &Entry, whole: Step<'a>, hidden: bool) -> Vec<Step<'a>> {
        let members = self.info.members(union);
        if !hidden && self.info.language(union.die) != Language::Rust {
            let alternatives = self.alternatives(&members);
            if alternatives.len() > 1 {
                let members = self.arena.alternatives.alloc_extend(alternatives);
                let union = Union { ty: whole.shown_as, size: whole.size, tags: [None; 2], members };
                return vec![Step { action: Action::OneOf(self.arena.unions.alloc(union)), ..whole }];
            }
        }
        let mut steps: Vec<Step> = members.iter().flat_map(|member| self.member(member, hidden)).collect();
        // All of the union is guessed at anyway, and a number beside a pointer must not lend the guess its name.
        if has_pointers(&steps) {
            steps.retain(|step| !matches!(step.action, Action::Opaque));
        }
        let is_slot = union.base_name() == "MaybeUninit";
        let has_room = members.iter().any(|member| self.plan_of(member.type_die).is_byte) || !is_slot;
        match steps[..] {
            [] if has_room && whole.size >= self.word_size() => vec![whole],
            _ => self.perhaps(steps, whole, is_slot),
        }
    }

    /// Those of a union's `members` that have pointers. Members of one type are one, without a name.
    fn alternatives(&mut self, members: &[Member<'a>]) -> Vec<Alternative<'a>> {
        let names: Vec<String> = members.iter().map(|member| self.info.type_name(member.type_die)).collect();
        let mut alternatives = Vec::new();
        for (position, member) in members.iter().enumerate() {
            let is_same = |other: &String| {
                *other == names[position] && !other.contains("{unnamed}") && !other.contains("{lambda}")
            };
            let steps = self.member(member, names[position + 1..].iter().any(is_same));
            if has_pointers(&steps) && !names[..position].iter().any(is_same) {
                alternatives.push(Alternative { ty: self.ty(member.type_die), steps: self.arena.steps(steps) });
            }
        }
        alternatives
    }

    /// Lets the `fields` beside a `member` that is a union choose what its one `step` does.
    pub(super) fn tag_union(&mut self, member: &Member, union: &Entry, step: &mut Step<'a>, fields: &[NumberField]) {
        if let Action::OneOf(&untagged) = step.action {
            let tags = Sibling::tags(fields, member.offset);
            step.action = Action::OneOf(self.arena.unions.alloc(Union { tags, ..untagged }));
        }
        let members = self.info.members(union);
        let names: Vec<&str> = members.iter().map(|member| member.name).collect();
        let matches = fields.iter().filter(|field| field.is_enum).map(|tag| {
            let (enumerators, values): (Vec<_>, Vec<_>) =
                self.info.enumerators(tag.type_die, tag.bits).into_iter().unzip();
            let pairs = values.into_iter().zip(match_names(&enumerators, &names));
            (tag, Vec::from_iter(pairs.filter_map(|(value, member)| Some((value, member?)))))
        });
        let Some((tag, pairs)) = matches.filter(|(_, pairs)| pairs.len() >= 2).max_by_key(|(_, pairs)| pairs.len())
        else {
            return;
        };
        let otherwise = Step { offset: 0, path: Path::EMPTY, ..*step };
        let mut cases = Vec::new();
        for (value, position) in pairs {
            let steps = self.member_in_use(union, &members[position], otherwise);
            cases.push(Case { conditions: vec![(Sibling::new(tag, member.offset), value)], steps });
        }
        step.action = self.cases(cases, vec![otherwise]);
    }

    /// The steps of the `member` of a `union`, which is `whole`, while that member is in use.
    pub(super) fn member_in_use(&mut self, union: &Entry, member: &Member<'a>, whole: Step<'a>) -> &'a [Step<'a>] {
        let outer = self.compiling.replace(union.die);
        let steps = self.member(member, false);
        self.compiling = outer;
        // A thread may have been stopped between setting the tag and setting the member, so all words are guessed too.
        self.arena.steps(steps.into_iter().chain([Step { action: Action::Opaque, ..whole }]).collect())
    }

    /// The action that takes the first of `cases` which holds, and else the steps of `otherwise`.
    pub(super) fn cases(&self, mut cases: Vec<Case<'a>>, otherwise: Vec<Step<'a>>) -> Action<'a> {
        cases.push(Case { conditions: Vec::new(), steps: self.arena.steps(otherwise) });
        Action::Cases(self.arena.cases.alloc_extend(cases))
    }
}

/// Whether `steps` do more than guess.
pub fn has_pointers(steps: &[Step]) -> bool {
    steps.iter().any(|step| match step.action {
        Action::Opaque => false,
        Action::Perhaps { steps, .. } | Action::Repeat { steps, .. } => has_pointers(steps),
        _ => true,
    })
}

/// For each of `enumerators`, the position of the one of `members` that it is named after.
fn match_names(enumerators: &[&str], members: &[&str]) -> Vec<Option<usize>> {
    let members = stems(members);
    let only = |wanted: &dyn Fn(&str) -> bool| {
        let found = Vec::from_iter((0..members.len()).filter(|&position| wanted(&members[position])));
        <[usize; 1]>::try_from(found).ok().map(|[only]| only)
    };
    let abbreviates = |short: &str, long: &str| short.len() >= SHORTEST_ABBREVIATION && long.starts_with(short);
    let enumerators = stems(enumerators);
    let find = |stem: &String| {
        let is_taken = |member: &str| enumerators.iter().any(|other| other == member);
        only(&|member| member == stem && !stem.is_empty())
            .or_else(|| only(&|member| !is_taken(member) && (abbreviates(member, stem) || abbreviates(stem, member))))
    };
    enumerators.iter().map(find).collect()
}

/// Each of `names` in lower case, without the first and the last words that most of them have.
fn stems(names: &[&str]) -> Vec<String> {
    let mut names: Vec<Vec<String>> = names.iter().map(|name| words(name)).collect();
    for _ in 0..2 {
        while let Some(common) = common_last_word(&names) {
            names.iter_mut().filter(|name| name.len() > 1).for_each(|name| _ = name.pop_if(|last| *last == common));
        }
        names.iter_mut().for_each(|name| name.reverse());
    }
    names.iter().map(|name| name.concat()).collect()
}

/// The word that more than two thirds of `names` end with, and that is not all there is to them.
fn common_last_word(names: &[Vec<String>]) -> Option<String> {
    let lasts = || names.iter().filter(|name| name.len() > 1).filter_map(|name| name.last());
    let is_common = |word: &&String| lasts().filter(|other| other == word).count() * 3 > names.len().max(2) * 2;
    lasts().take(4).find(is_common).cloned()
}

#[test]
fn enumerators_find_the_members_that_they_are_named_after() {
    let matched = |enumerators: &str, members: &str| {
        let members = Vec::from_iter(members.split(' '));
        let found = match_names(&Vec::from_iter(enumerators.split(' ')), &members);
        Vec::from_iter(found.into_iter().map(|position| position.map_or("-", |position| members[position]))).join(" ")
    };
    assert_eq!(matched("null array number_float", "array binary number_integer number_float"), "- array number_float");
    assert_eq!(matched("VAL_TEXT VAL_MATRIX VAL_NIL", "matrix text"), "text matrix -");
    assert_eq!(matched("kStringType kArrayType", "arr_val str_val"), "str_val arr_val");
    assert_eq!(matched("LIST LIST_NODE", "list other"), "list -");
    assert_eq!(matched("IDLE BUSY", "text matrix"), "- -");
}
