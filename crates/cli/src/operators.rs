//! The flags that say what to do to the rows, which `convert`, `index` and `head` share.

use clap::{Args, ValueEnum};
use shardmill::ops::{
    Distinct, Exchange, Filter, Marker, Op, Pack, PackMethod, ResizeImages, Sample, Select,
    Shuffle, Skip,
};
use shardmill::ops::{
    Sql, TokenType, Tokenize, TokenizeChat, Tokenizer, WithColumns, read_template,
};
use shardmill::store::Options;
use shardmill::{Dataset, Error, Monitor, Result};

/// That of the JPEG files which `--resize` makes.
const QUALITY: u32 = 90;

/// The operators apply in the order of these fields.
#[derive(Args)]
#[command(next_help_heading = "Operators, which apply in this order")]
pub struct OperatorFlags {
    /// Add a column, or replace one, from a SQL expression; may be repeated
    #[arg(long, value_name = "NAME=EXPR")]
    with: Vec<String>,
    /// Keep the rows for which a SQL expression is true; may be repeated
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    conditions: Vec<String>,
    /// Keep this share of the rows, from 0 to 1
    #[arg(long, value_name = "FRACTION", allow_negative_numbers = true)]
    sample: Option<f64>,
    /// Sample by this column's value, so that a row stays in or out as data is added
    #[arg(long, value_name = "COLUMN", requires = "sample")]
    sample_key: Option<String>,
    /// Keep the rows that the sample leaves
    #[arg(long, requires = "sample")]
    sample_rest: bool,
    /// Keep the first row of each value of these columns, before --select applies
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    distinct: Option<Vec<String>>,
    /// Turn text into tokens, with a tokenizer.json, its folder, or a model on the Hugging Face Hub
    #[arg(long, value_name = "TOKENIZER")]
    tokenize: Option<String>,
    /// The column of text [default: text]
    #[arg(long, value_name = "COLUMN", requires = "tokenize")]
    text_column: Option<String>,
    /// Tokenize this column of conversations, with the model's chat template
    #[arg(long, value_name = "COLUMN", requires = "tokenize")]
    #[arg(conflicts_with_all = ["text_column", "bos", "eos", "no_eos", "parse_special"])]
    chat_column: Option<String>,
    /// The column of each conversation's tools
    #[arg(long, value_name = "COLUMN", requires = "chat_column")]
    tools_column: Option<String>,
    /// A file with a chat template, in the place of the model's
    #[arg(long, value_name = "FILE", requires = "chat_column")]
    chat_template: Option<String>,
    /// A token or its id to put before each text, or true for the tokenizer's own
    #[arg(long, value_name = "TOKEN", requires = "tokenize")]
    bos: Option<String>,
    /// A token, or its id, to put after each text [default: the tokenizer's own]
    #[arg(long, value_name = "TOKEN", requires = "tokenize", conflicts_with = "no_eos")]
    eos: Option<String>,
    /// Put no token after each text
    #[arg(long, requires = "tokenize")]
    no_eos: bool,
    /// Take the spelling of a special token in a text for that token
    #[arg(long, requires = "tokenize")]
    parse_special: bool,
    /// uint8, int16, uint16, int32, uint32 or int64 [default: int32]
    #[arg(long, value_name = "TYPE", requires = "tokenize")]
    token_type: Option<TokenType>,
    /// Pack the tokens into rows of this length
    #[arg(long, value_name = "LENGTH")]
    pack: Option<usize>,
    /// concat cuts wherever a row ends; best-fit cuts only long documents, and pads [default: concat]
    #[arg(long, value_name = "METHOD", requires = "pack")]
    pack_method: Option<Method>,
    /// The id that fills a row up [default: none for concat, which drops such a row; 0 for best-fit]
    #[arg(long, value_name = "ID", requires = "pack", allow_negative_numbers = true)]
    pad: Option<i64>,
    /// Shrink a column's images to this shorter side, such as image=256; may be repeated
    #[arg(long, value_name = "COLUMN=SIZE", value_parser = column_and_size)]
    resize: Vec<(String, u32)>,
    /// Put all rows in a random order
    #[arg(long)]
    shuffle: bool,
    /// Leave out this many rows
    #[arg(long, value_name = "N")]
    skip: Option<u64>,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// The seed of --sample and --shuffle
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// A folder or URL for what --shuffle and --distinct cannot hold in memory [default: inside the
    /// output, or else the temporary folder]
    #[arg(long, value_name = "PATH")]
    scratch_dir: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    /// Join the documents, and cut them wherever a row ends
    Concat,
    /// Cut only documents that are longer than a row, and pad
    BestFit,
}

/// `true` and `false` mean what they do in Python, though most vocabularies have such words.
fn marker(token: Option<String>, otherwise: bool) -> Marker {
    token.map_or(Marker::Own(otherwise), |token| match &*token.to_lowercase() {
        "true" => Marker::Own(true),
        "false" | "none" => Marker::Own(false),
        _ => token.parse().map_or(Marker::Token(token), Marker::Id),
    })
}

fn column_and_size(flag: &str) -> Result<(String, u32), &'static str> {
    let parts =
        flag.rsplit_once('=').and_then(|(name, size)| Some((name.into(), size.parse().ok()?)));
    parts.ok_or("write the column and the shorter side in pixels, like image=256")
}

fn new_column(flag: &str) -> Result<(String, Sql)> {
    // The first equals sign may belong to a comparison.
    let is_named = |(name, text): &(&str, &str)| {
        !name.ends_with(['<', '>', '!']) && !name.contains(['(', '\'']) && !text.starts_with('=')
    };
    let (name, text) = flag.split_once('=').filter(is_named).ok_or_else(|| {
        Error::usage(format!(
            "--with {flag:?} names no column; write it like --with 'chars=length(text)'"
        ))
    })?;
    Ok((name.trim().into(), text.to_owned().try_into()?))
}

impl OperatorFlags {
    /// Finds the mistakes that need no look at the input. `select` is taken from the input's flags.
    pub fn ops(
        mut self,
        select: Option<Vec<String>>,
        storage: &Options,
        monitor: &dyn Monitor,
    ) -> Result<Vec<Op>> {
        let columns = self.with.iter().map(|flag| new_column(flag)).collect::<Result<Vec<_>>>()?;
        let mut ops =
            Vec::from_iter((!columns.is_empty()).then_some(Op::WithColumns(WithColumns(columns))));
        for text in self.conditions.drain(..) {
            ops.push(Op::Filter(Filter(text.try_into()?)));
        }
        let (seed, key, rest) = (self.seed, self.sample_key.take(), self.sample_rest);
        ops.extend(self.sample.map(|fraction| Op::Sample(Sample { fraction, seed, key, rest })));
        let exchange = Exchange::in_folder(self.scratch_dir.clone());
        ops.extend(
            self.distinct.take().map(|columns| Op::Distinct(Distinct { columns, exchange })),
        );
        ops.extend(select.map(|columns| Op::Select(Select(columns))));
        if let Some(source) = self.tokenize.take() {
            let template = self.chat_template.take().map(|it| read_template(&it, storage, monitor));
            let tokenizer = Tokenizer::fetch(&source, storage, monitor)?;
            ops.push(self.tokenizing(tokenizer, template.transpose()?)?);
        }
        let method = match self.pack_method {
            None | Some(Method::Concat) => PackMethod::Concat,
            Some(Method::BestFit) => PackMethod::BestFit,
        };
        ops.extend(self.pack.map(|length| Op::Pack(Pack { length, method, pad: self.pad })));
        let resize = |(column, size)| ResizeImages { column, size, quality: QUALITY, skips: false };
        ops.extend(self.resize.into_iter().map(resize).map(Op::ResizeImages));
        ops.extend(self.shuffle.then(|| Op::Shuffle(Shuffle::new(seed, self.scratch_dir))));
        ops.extend(self.skip.filter(|&rows| rows > 0).map(|rows| Op::Skip(Skip(rows))));
        ops.extend(self.limit.map(|rows| Op::Limit(shardmill::ops::Limit(rows))));
        ops.iter().try_for_each(|op| op.check()).map(|()| ops)
    }

    fn tokenizing(&mut self, tokenizer: Tokenizer, template: Option<String>) -> Result<Op> {
        let dtype = self.token_type.unwrap_or(TokenType::Int32);
        if let Some(column) = self.chat_column.take() {
            return TokenizeChat::new(
                tokenizer,
                (column, self.tools_column.take()),
                template,
                dtype,
            )
            .map(Op::TokenizeChat);
        }
        let column = self.text_column.take().unwrap_or_else(|| "text".into());
        let (bos, eos) = (marker(self.bos.take(), false), marker(self.eos.take(), !self.no_eos));
        Ok(Op::Tokenize(Tokenize {
            tokenizer,
            column,
            bos,
            eos,
            dtype,
            parse_special: self.parse_special,
        }))
    }
}

pub fn applied(dataset: Dataset, ops: Vec<Op>) -> Result<Dataset> {
    ops.into_iter().try_fold(dataset, |dataset, op| dataset.then(op))
}
