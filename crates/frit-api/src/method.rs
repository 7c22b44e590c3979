//! Finding a row, and calling it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use foldhash::HashMap;
use frit::Cancel;
use frit_base::{Context as _, Result, ensure, error, unknown};

use crate::building::{self, Building};
use crate::convert::Take;
use crate::{Field, Item, Kind, table};

/// How long a method takes, which decides how a binding calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// It only tells of its object, and is a property where a language has those.
    Property,
    /// It returns at once.
    Quick,
    /// It computes, so others should run meanwhile. If it has many steps, it [heeds](Caller::heed) between them.
    Slow,
    /// It may take minutes, and does not heed. A binding that must stay responsive gives it a thread.
    Long,
}

/// One row of the table.
pub struct Method {
    /// Its class, or `frit` for a function.
    pub owner: &'static str,
    /// Its name, in `snake_case`. `new` is the class's constructor, and `next` makes it a stream, which nothing ends.
    pub name: &'static str,
    /// What it does.
    pub doc: String,
    /// How long it takes.
    pub pace: Pace,
    /// Its parameters, starting with the object unless it [is static](Self::is_static).
    pub params: Vec<Field>,
    /// What it gives.
    pub result: Kind,
    pub(crate) run: for<'a> fn(&Context<'a>, &'a [Item]) -> Result<Item>,
}

/// How a binding ends a call early.
#[derive(Default)]
pub struct Caller<'a> {
    /// Ends generating, embedding, transcribing and training at their next step, with an error of the kind `Cancelled`.
    pub cancel: Option<&'a Cancel>,
    /// Called on the caller's thread between steps. It may cancel.
    pub heed: Option<&'a dyn Fn()>,
}

impl Caller<'_> {
    pub(crate) fn check(&self) -> Result<()> {
        self.heed.inspect(|heed| heed());
        self.has_not_cancelled()
    }

    pub(crate) fn canceller(&self) -> Cancel {
        self.cancel.cloned().unwrap_or_default()
    }

    pub(crate) fn has_not_cancelled(&self) -> Result<()> {
        ensure!(!self.cancel.is_some_and(Cancel::is_cancelled), Cancelled, "the call was cancelled");
        Ok(())
    }
}

/// What a row knows beside its arguments.
pub(crate) struct Context<'a> {
    pub caller: &'a Caller<'a>,
    /// The graph that a method of a graph or of a value adds to.
    pub building: Option<Building<'a>>,
}

impl<'a> Context<'a> {
    /// The next of the arguments.
    pub fn argument<T: Take<'a>>(&self, name: &str, rest: &mut std::slice::Iter<'a, Item>) -> Result<T> {
        T::take(rest.next().unwrap_or(&Item::None), self).at(|| format!("argument '{name}'"))
    }
}

impl Method {
    /// What it is [found](method) by, such as `Model.chat`.
    pub fn path(&self) -> String {
        format!("{}.{}", self.owner, self.name)
    }

    /// Whether it takes no object of its class.
    pub fn is_static(&self) -> bool {
        self.params.first().is_none_or(|first| first.kind != Kind::Class(self.owner))
    }

    /// Runs it. A panic becomes an error.
    pub fn call(&self, arguments: &[Item], caller: &Caller<'_>) -> Result<Item> {
        let (given, most) = (arguments.len(), self.params.len());
        ensure!(given <= most, Input, "{} takes {most} arguments, not {given}", self.path());
        caller.has_not_cancelled()?;
        let run = |building: Option<Building<'_>>| (self.run)(&Context { caller, building }, arguments);
        let builds = matches!(self.owner, "Graph" | "Value");
        let result = catch_unwind(AssertUnwindSafe(|| building::with(arguments.first().filter(|_| builds), run)));
        result.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(error!(Internal, "{} has failed by a fault in frit: {}", self.path(), text.unwrap_or("a panic")))
        })
    }
}

/// All rows, class by class.
pub fn methods() -> &'static [Method] {
    static ALL: LazyLock<Vec<Method>> = LazyLock::new(table::rows);
    &ALL
}

/// The row with this [path](Method::path).
pub fn method(path: &str) -> Result<&'static Method> {
    static BY_PATH: LazyLock<HashMap<String, &Method>> =
        LazyLock::new(|| methods().iter().map(|method| (method.path(), method)).collect());
    BY_PATH.get(path).copied().ok_or_else(|| error!(Input, "{}", unknown("method", path, BY_PATH.keys())))
}
