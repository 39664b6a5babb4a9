//! Where `head --html` writes.

use shardmill::exec::wait;
use shardmill::sink::file::Destination;
use shardmill::store::{Condition, Location, Options};
use shardmill::{Error, ErrorKind, Result};

use crate::output;
use crate::terminal::Terminal;

/// `None` for standard output.
pub struct Page(Option<(Location, Condition)>);

impl Page {
    /// Only a page is replaced: an input is easily named here by mistake.
    pub fn at(url: &str, storage: &Options, terminal: &Terminal) -> Result<Self> {
        let Some(file) = Destination::parse(url, storage)?.location().cloned() else {
            return Ok(Self(None));
        };
        let is_page = [".html", ".htm"].iter().any(|it| file.name().to_lowercase().ends_with(it));
        let condition = match wait(terminal, file.stat())?? {
            None => Condition::Absent,
            Some(stat) if is_page => Condition::Unchanged(stat),
            Some(_) => {
                let message =
                    format!("{file} exists and is no page; give --html a name that ends in .html");
                return Err(Error::new(ErrorKind::Exists, message));
            }
        };
        Ok(Self(Some((file, condition))))
    }

    pub fn write(self, html: String, terminal: &Terminal) -> Result<()> {
        let Some((file, condition)) = self.0 else {
            return output::bytes(terminal, html.as_bytes()).map(drop);
        };
        wait(terminal, file.put(vec![html.into()], condition))??;
        output::line(terminal, &file.to_string())
    }
}
