//! `shardmill info`.

use clap::Args;
use shardmill::job::{self, Unfinished};
use shardmill::store::Location;
use shardmill::{
    ColumnInfo, ColumnStats, Error, ErrorKind, Format, Monitor, Result, Size, counted,
};

use crate::input::Source;
use crate::output;
use crate::terminal::Terminal;

const MOST_CLASSES: usize = 10;

#[derive(Args)]
pub struct Info {
    /// Read all rows, and show each column's nulls, range and lengths
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    source: Source,
}

/// What a job of several parts is waiting for.
fn state_of_parts(folder: &Location, missing: &[usize], count: usize) -> String {
    let state = match missing.len() {
        0 => "all are done, but none has published; run any of them again".into(),
        _ => format!("{} missing, and the last to finish will publish", output::parts(missing)),
    };
    format!("{folder} holds an unfinished job of {}: {state}", counted(count as u64, "part"))
}

pub fn info(Info { stats, source: arguments }: Info, terminal: &Terminal) -> Result<()> {
    let (json, paths, storage) =
        (arguments.json, arguments.paths.clone(), arguments.store.options(&[])?);
    let dataset = arguments.open(terminal);
    let info = dataset.clone().and_then(|dataset| shardmill::Info::of(&dataset, terminal));
    let is_output = info.as_ref().map_or(true, |info| info.format == Some(Format::Mds));
    if let ([path], true) = (&paths[..], is_output)
        && let Ok(folder) = Location::parse(path, &storage)
        && let Ok(Some(job)) = job::unfinished(&folder, terminal)
    {
        let state = match &job {
            Unfinished::Parts { missing, count } => state_of_parts(&folder, missing, *count),
            Unfinished::Whole => {
                format!("{folder} also holds a job that is running or was stopped")
            }
        };
        match (&info, job) {
            (Ok(_), _) => terminal.warn(state.into()),
            (Err(_), Unfinished::Whole) => {}
            (Err(_), _) => return Err(Error::new(ErrorKind::NotFound, state)),
        }
    }
    let (mut info, mut columns) = (info?, Vec::new());
    if stats {
        let rows;
        (rows, columns) = shardmill::column_stats(&dataset?, terminal)?;
        info.rows = Some(rows);
    }
    if json {
        let mut all = serde_json::to_value(&info)?;
        for (index, own) in columns.iter().enumerate() {
            all["columns"][index]["stats"] = serde_json::to_value(own)?;
        }
        return output::json(terminal, &all);
    }
    let rows = info.rows.map(|rows| format!("{} in ", counted(rows, "row"))).unwrap_or_default();
    let files =
        counted(info.files, if info.format == Some(Format::Mds) { "shard" } else { "file" });
    let compression = info.compression.map(|name| format!(", {name}")).unwrap_or_default();
    let version = info.version.map(|version| format!(", version {version}")).unwrap_or_default();
    let format = info.format.map_or("", Format::name).to_owned() + &version;
    output::line(terminal, &format!("{format}: {rows}{files}, {}{compression}", Size(info.bytes)))?;
    match stats {
        true => output::table(terminal, &stats_table(&info.columns, &columns))?,
        false => output::columns(terminal, &info.columns)?,
    }
    info.columns.iter().filter_map(classes).try_for_each(|line| output::line(terminal, &line))
}

fn classes(column: &ColumnInfo) -> Option<String> {
    let names = column.classes.as_ref()?;
    let shown = names[..names.len().min(MOST_CLASSES)].join(", ");
    let more = if names.len() > MOST_CLASSES { ", …" } else { "" };
    Some(format!("{} numbers {} classes from 0: {shown}{more}", column.name, names.len()))
}

fn stats_table(columns: &[ColumnInfo], stats: &[ColumnStats]) -> Vec<Vec<String>> {
    let heading = ["column", "type", "nulls", "min", "max", "length: min / p50 / p90 / p99 / max"];
    let plain =
        |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let row = |(column, own): (&ColumnInfo, &ColumnStats)| {
        let [least, most] =
            [&own.min, &own.max].map(|end| end.as_ref().map(plain).unwrap_or_default());
        let lengths =
            Vec::from_iter(own.length.iter().flat_map(|all| all.values().map(plain))).join(" / ");
        vec![
            column.name.clone(),
            column.type_name.clone(),
            own.nulls.to_string(),
            least,
            most,
            lengths,
        ]
    };
    [heading.map(String::from).to_vec()]
        .into_iter()
        .chain(columns.iter().zip(stats).map(row))
        .collect()
}
