//! From text, by way of `sqlparser`'s tree, to the few kinds of node that are evaluated.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::*;
use arrow_schema::DataType;
use shardmill_values::excerpt;
use sqlparser::ast::{self, AccessExpr, BinaryOperator as Binary, CastKind, Expr, UnaryOperator};
use sqlparser::ast::{FunctionArg, FunctionArgExpr, FunctionArguments, TrimWhereField};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use crate::error::{Fault, Result};
use crate::tree::{Comparison, Kind, Name, Node, Operation};
use crate::{cast, functions};

const MOST_NESTING: usize = 64;
/// Words and operators. The parser's tree is as deep as a chain of them is long.
const MOST_TERMS: usize = 10_000;
const MOST_BYTES: usize = 1 << 20;

fn too_deep() -> Fault {
    Fault::new(format!("it is nested more than {MOST_NESTING} levels deep; simplify it"))
}

fn syntax(cause: &str) -> Fault {
    let (cause, place) = cause.rsplit_once(" at Line: ").unwrap_or((cause, ""));
    let numbers = place.split_once(", Column: ").unwrap_or_default();
    let [line, column] = [numbers.0, numbers.1].map(|number| number.parse().unwrap_or(0));
    let cause = cause.replace("Expected:", "expected").replace("found:", "found");
    let cause = cause.replace("found EOF", "found its end");
    Fault::new(format!("{cause}; write it as in SQL, with text in single quotes"))
        .at(Location { line, column })
}

pub fn parse(text: &str) -> Result<Node> {
    let too_long = |limit: String| Fault::new(format!("it has more than {limit}; shorten it"));
    if text.len() > MOST_BYTES {
        return Err(too_long(format!("{MOST_BYTES} bytes")));
    }
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let tokens = tokens.map_err(|error| syntax(&error.to_string()))?;
    let is_value = |token: &Token| {
        use Token::*;
        matches!(
            token,
            Whitespace(_) | Comma | Number(..) | SingleQuotedString(_) | LParen | RParen
        )
    };
    if tokens.iter().filter(|it| !is_value(&it.token)).count() > MOST_TERMS {
        return Err(too_long(format!("{MOST_TERMS} names and operators")));
    }
    let parser = Parser::new(&GenericDialect).with_recursion_limit(2 * MOST_NESTING + 8);
    let mut parser = parser.with_tokens_with_locations(tokens);
    let whole = parser.parse_expr().and_then(|expr| match parser.peek_token() {
        end if end.token == Token::EOF => Ok(expr),
        other => parser.expected("an operator", other),
    });
    let expr = whole.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => syntax(&cause),
    })?;
    Lowering { depth: 0 }.node(&expr)
}

fn node(kind: Kind, operands: Vec<Node>) -> Node {
    let at = operands.iter().map(|operand| operand.at).find(|at| at.line > 0);
    Node { kind, at: at.unwrap_or(Location::empty()), operands }
}

fn literal(value: impl Array + 'static) -> Node {
    node(Kind::Literal(Arc::new(value)), Vec::new())
}

fn negated(inner: Node, is_negated: bool) -> Node {
    if is_negated { node(Kind::Not, vec![inner]) } else { inner }
}

fn named(ident: &ast::Ident, owner: Option<Node>) -> Node {
    let name = Name { text: ident.value.clone(), is_quoted: ident.quote_style.is_some() };
    let kind = if owner.is_some() { Kind::Member(name) } else { Kind::Column(name) };
    Node { kind, operands: owner.into_iter().collect(), at: ident.span.start }
}

fn unsupported(what: &dyn std::fmt::Display) -> Fault {
    let what = excerpt(what.to_string().as_bytes());
    Fault::new(format!("{what} is not supported; use map_batches for what expressions lack"))
}

fn number(text: &str) -> Result<Node> {
    let text = text.replace('_', "");
    Ok(match (text.parse::<i64>(), text.parse::<u64>(), text.parse::<f64>()) {
        (Ok(whole), ..) => literal(Int64Array::from(vec![whole])),
        (_, Ok(whole), _) => literal(UInt64Array::from(vec![whole])),
        (.., Ok(float)) if float.is_finite() => literal(Float64Array::from(vec![float])),
        _ => return Err(Fault::new(format!("the number {text} is too large"))),
    })
}

fn value(value: &ast::ValueWithSpan, sign: &str) -> Result<Node> {
    let node = match &value.value {
        ast::Value::Number(digits, _) => number(&format!("{sign}{digits}")),
        ast::Value::SingleQuotedString(text) | ast::Value::EscapedStringLiteral(text) => {
            Ok(literal(StringArray::from(vec![text.as_str()])))
        }
        ast::Value::Boolean(truth) => Ok(literal(BooleanArray::from(vec![*truth]))),
        ast::Value::Null => Ok(literal(NullArray::new(1))),
        other => Err(unsupported(other)),
    };
    let at = value.span.start;
    node.map(|node| Node { at, ..node }).map_err(|fault| fault.at(at))
}

fn text_of(node: &Node) -> Option<&str> {
    let Kind::Literal(array) = &node.kind else { return None };
    Some(array.as_string_opt::<i32>()?.value(0))
}

/// A regular expression is compiled once, so it cannot come from a column.
fn regexp_matches(mut operands: Vec<Node>) -> Result<Node> {
    let texts = Option::<Vec<_>>::from_iter(operands.iter().skip(1).map(text_of));
    let (pattern, flags) = match texts.as_deref() {
        Some([pattern]) => (*pattern, ""),
        Some([pattern, flags]) if flags.chars().all(|flag| "cis".contains(flag)) => {
            (*pattern, *flags)
        }
        _ => {
            let form =
                "regexp_matches(text, 'pattern'), with 'i' as a third argument to ignore case";
            return Err(Fault::new(format!("write it as {form}")));
        }
    };
    let mut builder = regex::RegexBuilder::new(pattern);
    builder.case_insensitive(flags.contains('i')).dot_matches_new_line(flags.contains('s'));
    let regex = builder.build().map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Fault::new(format!("the pattern is no regular expression ({cause})")).at(operands[1].at)
    })?;
    operands.truncate(1);
    Ok(node(Kind::Matches(regex), operands))
}

#[derive(Clone, Copy)]
struct Lowering {
    depth: usize,
}

impl Lowering {
    fn deeper(self, levels: usize) -> Result<Self> {
        Some(Self { depth: self.depth + levels })
            .filter(|it| it.depth <= MOST_NESTING + 1)
            .ok_or_else(too_deep)
    }

    fn of<'a>(self, kind: Kind, operands: impl IntoIterator<Item = &'a Expr>) -> Result<Node> {
        Ok(node(kind, operands.into_iter().map(|it| self.node(it)).collect::<Result<_>>()?))
    }

    fn node(self, expr: &Expr) -> Result<Node> {
        let inner = self.deeper(1)?;
        let of = |kind, operands: &[&Expr]| inner.of(kind, operands.iter().copied());
        let distinct = || Kind::Compare(Comparison::Distinct);
        let is = |expr, truth: bool, is_negated: bool| {
            let operands = vec![inner.node(expr)?, literal(BooleanArray::from(vec![truth]))];
            Ok(negated(node(distinct(), operands), !is_negated))
        };
        match expr {
            Expr::Nested(expr) => inner.node(expr),
            Expr::Identifier(ident) => Ok(named(ident, None)),
            Expr::CompoundIdentifier(idents) => {
                self.deeper(idents.len())?;
                let path = idents.iter().fold(None, |owner, ident| Some(named(ident, owner)));
                path.ok_or_else(|| unsupported(expr))
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                let inner = self.deeper(access_chain.len())?;
                access_chain.iter().try_fold(inner.node(root)?, |it, step| inner.access(it, step))
            }
            Expr::Value(own) => value(own, ""),
            Expr::TypedString(ast::TypedString { data_type, value: text, .. }) => {
                let kind = Kind::Cast { to: cast::type_named(data_type)?, gives_null: false };
                Ok(node(kind, vec![value(text, "")?]))
            }
            Expr::Interval(interval) => inner.interval(interval),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => of(Kind::Not, &[expr]),
            Expr::UnaryOp { op: UnaryOperator::Plus, expr } => inner.node(expr),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                Expr::Value(own) if matches!(own.value, ast::Value::Number(..)) => value(own, "-"),
                other => of(Kind::Negate, &[other]),
            },
            Expr::BinaryOp { left, op, right } => inner.binary(left, op, right),
            Expr::IsNull(expr) => of(Kind::IsNull, &[expr]),
            Expr::IsNotNull(expr) => Ok(negated(of(Kind::IsNull, &[expr])?, true)),
            Expr::IsTrue(expr) => is(expr, true, false),
            Expr::IsNotTrue(expr) => is(expr, true, true),
            Expr::IsFalse(expr) => is(expr, false, false),
            Expr::IsNotFalse(expr) => is(expr, false, true),
            Expr::IsDistinctFrom(a, b) => of(distinct(), &[a, b]),
            Expr::IsNotDistinctFrom(a, b) => Ok(negated(of(distinct(), &[a, b])?, true)),
            Expr::In { expr, target: ast::InTarget::List(choices), negated: not, .. } => {
                Ok(negated(inner.of(Kind::In, [&**expr].into_iter().chain(choices))?, *not))
            }
            Expr::Between { expr, negated: not, low, high } => {
                Ok(negated(of(Kind::Between, &[expr, low, high])?, *not))
            }
            Expr::Like { negated: not, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated: not, any: false, expr: text, pattern, escape_char } => {
                let name = if matches!(expr, Expr::Like { .. }) { "like" } else { "ilike" };
                let operands = [text, pattern].into_iter().chain(escape_char).map(|it| &**it);
                Ok(negated(inner.of(Kind::Call(name), operands)?, *not))
            }
            Expr::Cast { kind, expr, data_type, format: None } => {
                let gives_null = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                of(Kind::Cast { to: cast::type_named(data_type)?, gives_null }, &[expr])
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let arms = conditions.iter().flat_map(|arm| [&arm.condition, &arm.result]);
                let all = operand.as_deref().into_iter().chain(arms).chain(else_result.as_deref());
                let mut case = inner.of(Kind::Case { has_subject: operand.is_some() }, all)?;
                case.operands.extend(else_result.is_none().then(|| literal(NullArray::new(1))));
                Ok(case)
            }
            Expr::Extract { field, expr, .. } => inner.call(&field.to_string(), vec![expr]),
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let characters =
                    trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                inner.call(name, [&**expr].into_iter().chain(characters).collect())
            }
            Expr::Function(function) => inner.function(function),
            Expr::Substring { .. } => inner.call("substring", Vec::new()),
            other => Err(unsupported(other)),
        }
    }

    fn access(self, owner: Node, step: &AccessExpr) -> Result<Node> {
        match step {
            AccessExpr::Dot(Expr::Identifier(ident)) => Ok(named(ident, Some(owner))),
            AccessExpr::Subscript(ast::Subscript::Index { index }) => {
                let index = self.node(index)?;
                let name = text_of(&index).map(|text| Name { text: text.into(), is_quoted: true });
                Ok(match name {
                    Some(name) => Node { at: index.at, ..node(Kind::Member(name), vec![owner]) },
                    None => node(Kind::Item, vec![owner, index]),
                })
            }
            other => Err(unsupported(other).at(owner.at)),
        }
    }

    /// Both `interval 3 day` and `interval '3 days'`.
    fn interval(self, interval: &ast::Interval) -> Result<Node> {
        let (at, unit) = (self.node(&interval.value)?.at, &interval.leading_field);
        let amount = interval.value.to_string();
        let unit = unit.as_ref().map(ToString::to_string).unwrap_or_default();
        let text =
            literal(StringArray::from(vec![format!("{} {unit}", amount.trim_matches('\''))]));
        let to = DataType::Interval(arrow_schema::IntervalUnit::MonthDayNano);
        Ok(node(Kind::Cast { to, gives_null: false }, vec![Node { at, ..text }]))
    }

    fn binary(self, left: &Expr, op: &Binary, right: &Expr) -> Result<Node> {
        let kind = match op {
            Binary::And | Binary::Or => {
                // A long chain is no nesting.
                let (mut first, mut later) = (left, vec![right]);
                while let Expr::BinaryOp { left, op: same, right } = first
                    && same == op
                {
                    later.push(right);
                    first = left;
                }
                let kind = if *op == Binary::And { Kind::And } else { Kind::Or };
                return self.of(kind, [first].into_iter().chain(later.into_iter().rev()));
            }
            Binary::Eq => Kind::Compare(Comparison::Equal),
            Binary::NotEq => Kind::Compare(Comparison::Unequal),
            Binary::Lt => Kind::Compare(Comparison::Less),
            Binary::LtEq => Kind::Compare(Comparison::AtMost),
            Binary::Gt => Kind::Compare(Comparison::Greater),
            Binary::GtEq => Kind::Compare(Comparison::AtLeast),
            Binary::Plus => Kind::Arithmetic(Operation::Add),
            Binary::Minus => Kind::Arithmetic(Operation::Subtract),
            Binary::Multiply => Kind::Arithmetic(Operation::Multiply),
            Binary::Divide => Kind::Arithmetic(Operation::Divide),
            Binary::DuckIntegerDivide => Kind::Arithmetic(Operation::DivideWhole),
            Binary::Modulo => Kind::Arithmetic(Operation::Remainder),
            Binary::StringConcat => Kind::Call("||"),
            other => {
                let remedy = match other {
                    Binary::PGRegexMatch => "use regexp_matches(text, 'pattern')",
                    Binary::BitwiseAnd | Binary::BitwiseOr | Binary::PGOverlap => {
                        "conditions are joined by and, or and not"
                    }
                    _ => "there are + - * / // % || and the comparisons",
                };
                let cause = format!("{other} is no operator here; {remedy}");
                return Err(Fault::new(cause).at(self.node(right)?.at));
            }
        };
        self.of(kind, [left, right])
    }

    fn function(self, function: &ast::Function) -> Result<Node> {
        let ident = function.name.0.last().and_then(|part| part.as_ident());
        let ident = ident.ok_or_else(|| unsupported(function))?;
        let refused = || unsupported(function).at(ident.span.start);
        let list = match &function.args {
            // The parser takes a column called `user` for a function.
            FunctionArguments::None => return Ok(named(ident, None)),
            FunctionArguments::List(list) if function.name.0.len() == 1 => list,
            _ => return Err(refused()),
        };
        if function.over.is_some() || function.filter.is_some() || !list.clauses.is_empty() {
            return Err(refused());
        }
        let arguments = list.args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
            _ => Err(refused()),
        });
        let (call, at) =
            (self.call(&ident.value, arguments.collect::<Result<_>>()?), ident.span.start);
        call.map(|call| Node { at, ..call }).map_err(|fault| fault.at(at))
    }

    fn call(self, name: &str, arguments: Vec<&Expr>) -> Result<Node> {
        match functions::checked(&name.to_lowercase(), arguments.len())? {
            "coalesce" => self.of(Kind::Coalesce, arguments),
            "regexp_matches" => regexp_matches(self.of(Kind::Not, arguments)?.operands),
            name => self.of(Kind::Call(name), arguments),
        }
    }
}
