//! The page's Diff and Timeline. Each sentence, row and band leads to its objects, or to the map of resident memory.

use super::contents::{NOTES_BYTES, PICTURE_BYTES, SMALL_TABLE_BYTES, picture, within};
use super::keys::Key;
use super::moments::Moments;
use super::queries::shown;
use super::targets::{Statement, Targets, aimed};
use crate::compare::diff::{Change, Diff};
use crate::compare::growth::Growth;
use crate::compare::timeline::Timeline;
use crate::name_key::NameKey;
use crate::report::chart::{self, Subject};
use crate::report::flames::Flames;
use crate::report::{notes, sentences};
use crate::summary::sites::Site;
use crate::summary::{Filter, resident_map};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::io;

/// What the tabs about change are made from.
pub struct Changes<'a> {
    pub moments: &'a Moments,
    /// One summary for each moment.
    pub series: &'a Timeline,
    pub targets: &'a Targets,
    pub shows_values: bool,
}

impl Changes<'_> {
    /// The row of a `growth`, which has that `sentence`.
    fn statement(&self, sentence: String, growth: &Growth) -> Value {
        let (evidence, dump) = (&growth.evidence, Some(self.moments.last()));
        let statement =
            Statement { sentence, evidence, objects: growth.objects, kind: growth.kind, place: &growth.path, dump };
        self.targets.row(statement, self.series.last(), self.shows_values)
    }

    /// What has changed from the first moment to the last.
    pub fn diff(&self) -> Value {
        let (diff, targets) = (Diff::new(&self.series.dumps[0], self.series.last()), self.targets);
        let [old, new] = [diff.old, diff.new].map(|summary| shown(&self.moments.title(summary)));
        let said = sentences::growth(&diff, &Filter::default()).into_iter().enumerate();
        let said = said.map(|(index, it)| match diff.growth().get(index) {
            Some(growth) => self.statement(it.sentence, growth),
            None => json!({"name": it.sentence}),
        });
        let (paths, parts) =
            (paths_by_text(&diff), [diff.new, diff.old].map(|dump| dump.map.as_ref().map(|map| map.by_name())));
        let of_resident = |row, name: &str| {
            let part = parts.iter().flatten().flatten().find(|part| resident_map::title(part) == name);
            targets.in_map(row, &part.map(resident_map::frames).unwrap_or_default())
        };
        let site = |site: &Site| {
            let (name, row) = (site.place.label(), json!({"change": site.bytes, "samples": site.samples}));
            let mut row = aimed(row, targets.find(Key::SiteCalled(NameKey::of(&name))));
            row["name"] = shown(&name).into();
            row
        };
        json!({
            "headline": format!("{old} → {new}: {}", sentences::diff_headline(&diff)),
            "sentences": said.collect::<Value>(),
            "notes": within(NOTES_BYTES, notes::of_diff(&diff).iter().map(|note| json!({"name": shown(note), "kind": "Note"}))),
            "picture": picture(&Flames::of_changes(&diff.comparison), Some((targets, 1)), PICTURE_BYTES),
            "roots": rows(diff.roots(), |row, name| aimed(row, targets.holder(name))),
            "paths": rows(diff.paths(), |row, text| aimed(row, paths.get(text).and_then(|&(_, key)| targets.find(Key::Branch(key))))),
            "types": rows(diff.types(), |row, name| aimed(row, targets.find(Key::TypeCalled(NameKey::of(name))))),
            "resident": rows(diff.resident(), of_resident),
            "sites": within(SMALL_TABLE_BYTES, diff.sites().iter().map(site)),
        })
    }

    /// What grows steadily, the chart, and a row for each of its bands.
    pub fn timeline(&self) -> io::Result<Value> {
        let (mut svg, targets, trends) = (Vec::new(), self.targets, self.series.trends());
        let band = |(subject, name): (Subject, String)| {
            let row = json!({"name": shown(&name)});
            match subject {
                Subject::Memory => targets.in_map(row, &[&name]),
                Subject::Root => aimed(row, targets.holder(&name)),
                Subject::Type => aimed(row, targets.find(Key::TypeCalled(NameKey::of(&name)))),
            }
        };
        let bands: Value = chart::write(&mut svg, self.series, &Filter::default())?.into_iter().map(band).collect();
        Ok(json!({
            "headline": sentences::trends_headline(self.series, !trends.is_empty()),
            "sentences": trends.iter().map(|trend| self.statement(trend.to_string(), &trend.growth)).collect::<Value>(),
            "chart": String::from_utf8_lossy(&svg),
            "bands": bands,
        }))
    }
}

/// For the text of each path that has changed, the largest change of a path that has this text, and the key of that.
fn paths_by_text(Diff { comparison, .. }: &Diff) -> FxHashMap<String, (u64, NameKey)> {
    let mut by_text = FxHashMap::<String, (u64, NameKey)>::default();
    for (id, _) in comparison.paths.iter() {
        let [old, new] = comparison.ends(id);
        if old.bytes != new.bytes {
            let (known, change) =
                (by_text.entry(comparison.paths.text(id)).or_default(), old.bytes.abs_diff(new.bytes));
            *known = if change > known.0 { (change, comparison.paths.key(id)) } else { *known };
        }
    }
    by_text
}

/// The largest of the `changes` as rows, each of which `aim` gives its target by its name.
fn rows(changes: &[Change], aim: impl Fn(Value, &str) -> Value) -> Value {
    let mut changes = Vec::from_iter(changes);
    changes.sort_by_key(|it| Reverse(it.bytes().abs()));
    let row = |it: &Change| {
        aim(
            json!({"name": shown(&it.name), "change": it.bytes(), "old": it.old, "new": it.new, "objects": it.objects}),
            &it.name,
        )
    };
    within(SMALL_TABLE_BYTES, changes.into_iter().map(row))
}
