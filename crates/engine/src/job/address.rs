//! A place that another machine can find too.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use shardmill_store::{Location, Options};

use crate::Result;

#[cfg(test)]
thread_local! {
    /// A store in memory, which no URL leads to.
    pub static UNPARSED_ROOT: std::cell::RefCell<Option<Location>> = Default::default();
}

/// Only the options that the user passed travel: each machine takes the rest from its environment.
#[derive(Clone)]
pub struct Address {
    location: Location,
    route: Route,
}

#[derive(Clone, Serialize, Deserialize)]
struct Route {
    url: String,
    options: Options,
    mirror: Option<String>,
    attempts: Option<u32>,
}

impl Address {
    pub fn parse(url: &str, options: &Options) -> Result<Self> {
        Ok(Self::of(Location::parse(url, options)?, options))
    }

    pub(crate) fn of(location: Location, options: &Options) -> Self {
        let route =
            Route { url: location.url(), options: options.clone(), mirror: None, attempts: None };
        Self { location, route }
    }

    /// `mirror` is a local folder in which each machine keeps a copy of what it writes, and
    /// `attempts` is how often a request is tried in all.
    pub fn with(self, mirror: Option<&str>, attempts: Option<u32>) -> Result<Self> {
        let mirror = mirror.map(|local| Location::parse(local, &Options::new())).transpose()?;
        let out = attempts.into_iter().fold(self.location, Location::with_attempts);
        Ok(Self {
            location: mirror.as_ref().map_or(out.clone(), |local| Location::mirrored(local, &out)),
            route: Route { mirror: mirror.map(|local| local.url()), attempts, ..self.route },
        })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.route.serialize(serializer)
    }
}

impl<'a> Deserialize<'a> for Address {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        let Route { url, options, mirror, attempts } = Route::deserialize(deserializer)?;
        #[cfg(test)]
        if let Some(root) = UNPARSED_ROOT.with_borrow(Clone::clone)
            && let Some(path) = url.strip_prefix(&root.url())
        {
            return Ok(Self::of(root.join(path), &options));
        }
        let address = Self::parse(&url, &options);
        address.and_then(|it| it.with(mirror.as_deref(), attempts)).map_err(D::Error::custom)
    }
}
