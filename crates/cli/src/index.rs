//! `shardmill index`.

use clap::Args;
use shardmill::index::{IndexReport, indexed};
use shardmill::job::{Cluster, Executor};
use shardmill::loader::RandomAccess;
use shardmill::source::Consumer;
use shardmill::{Result, counted};

use crate::args::{RAY, ResourceFlags, StoreFlags};
use crate::input::InputFlags;
use crate::operators::{OperatorFlags, applied};
use crate::output;
use crate::progress::ProgressFlags;
use crate::terminal::Terminal;

#[derive(Args)]
pub struct Index {
    /// Files, folders, patterns, URLs, MDS datasets, or @list-file
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// The folder or URL that keeps the index, as in indexed(path) [default: this machine's cache]
    #[arg(short, long, value_name = "PATH")]
    output: Option<String>,
    /// Where the work is done: on this machine, or on the Ray cluster that RAY_ADDRESS names
    #[arg(long, value_name = "NAME", value_parser = ["local", RAY], default_value = "local")]
    executor: String,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    progress: ProgressFlags,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    operators: OperatorFlags,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    resources: ResourceFlags,
}

pub fn index(
    mut arguments: Index,
    ray: fn() -> Result<Box<dyn Cluster>>,
    terminal: &Terminal,
) -> Result<()> {
    terminal.show_progress(&arguments.progress);
    let cluster = (arguments.executor == RAY).then(ray).transpose()?;
    let (storage, resources) = (arguments.store.options(&[])?, arguments.resources.resources());
    let ops = arguments.operators.ops(arguments.input.select.take(), &storage, terminal)?;
    let dataset =
        applied(arguments.input.open(&arguments.inputs, storage, resources, terminal)?, ops)?;
    let executor = cluster.as_deref().map_or(Executor::Local, Executor::Cluster);
    let (dataset, IndexReport { chunks, counted_chunks }) =
        indexed(&dataset, arguments.output.as_deref(), executor, terminal)?;
    let rows = RandomAccess::of(&dataset, Consumer::Values, terminal)?.map_or(0, |all| all.rows());
    if arguments.json {
        let report =
            serde_json::json!({ "rows": rows, "chunks": chunks, "counted_chunks": counted_chunks });
        return output::json(terminal, &report);
    }
    let rows = counted(rows, "row");
    let line = match chunks {
        0 => format!("{rows}, which need no index"),
        _ => format!(
            "{rows} in {}, {counted_chunks} of them counted now",
            counted(chunks as u64, "chunk")
        ),
    };
    output::line(terminal, &line)
}
