//! Which classes can be unloaded. Those are objects like any other, and the rest are roots.

use super::first_pass::FirstPass;
use super::records::{File, Id, Record};
use super::threads;
use rustc_hash::{FxHashMap, FxHashSet};

/// The classes of the loaders that a JVM or Android starts with.
const BUILT_IN: [&str; 6] = [
    "jdk.internal.loader.ClassLoaders$AppClassLoader",
    "jdk.internal.loader.ClassLoaders$PlatformClassLoader",
    "sun.misc.Launcher$AppClassLoader",
    "sun.misc.Launcher$ExtClassLoader",
    "java.lang.BootClassLoader",
    "dalvik.system.PathClassLoader",
];

/// The class loaders that the collector may free together with their classes: the id of each, and that of its own class.
pub fn find_unloadable(file: &File, first_pass: &FirstPass) -> FxHashMap<Id, Id> {
    // If the roots are lost, static fields are all that is left to hold anything.
    if first_pass.roots.is_empty() {
        return FxHashMap::default();
    }
    let custom = |(id, record): (Id, Record)| match record {
        Record::Instance { class, .. } if !BUILT_IN.contains(&&*file.class_name(class)) => Some((id, class)),
        _ => None,
    };
    let records = first_pass.records(file, first_pass.classes.iter().map(|class| class.loader()));
    let mut loaders: FxHashMap<Id, Id> = records.into_iter().filter_map(custom).collect();
    if !loaders.is_empty() {
        // A launcher gives the program itself a loader of its own, as `java App.java` does.
        let running = classes_on_main_stack(file, first_pass);
        for class in first_pass.classes.iter().filter(|class| running.contains(&class.id)) {
            loaders.remove(&class.loader());
        }
    }
    loaders
}

/// The classes that have a method on the stack of the main thread.
fn classes_on_main_stack(file: &File, first_pass: &FirstPass) -> FxHashSet<Id> {
    let threads = || first_pass.roots.iter().filter(|root| root.kind == "thread");
    let names = threads::names(file, first_pass, threads().map(|thread| thread.id).collect());
    let main = threads().find(|thread| names.get(&thread.id).is_some_and(|name| name == "main"));
    let trace = main.and_then(|thread| file.traces.get(&thread.position?));
    let mut frames = file.cursor(trace.copied().unwrap_or_default());
    let class_of = |frame: Id| file.serial_classes.get(&file.frames.get(&frame)?.class_serial).copied();
    std::iter::from_fn(|| frames.id()).filter_map(class_of).collect()
}
