//! The condition language: `os == "windows" and driver.cuda >= 13.0`, over three-valued logic.

mod branches;
mod eval;
mod expression;
mod infer;
mod lex;
mod parse;
mod satisfy;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use expression::Expression;
pub use infer::separating;
pub use parse::Vocabulary;
pub(crate) use parse::parse_fact_name;

use crate::diagnostic::SpanError;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub enum Condition {
    Constant(bool),
    /// A question about the fact of that name.
    Term(String, Check),
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    IsSet,
    Compare(Operator, Literal),
    In(Vec<Literal>),
    Matches(Expression),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal {
    Bool(bool),
    /// A number or version, as it was spelled.
    Number(String),
    Text(String),
}

impl Condition {
    /// Parses `text`, checking every name and type.
    pub fn parse(text: &str, vocabulary: &Vocabulary) -> Result<Self, SpanError> {
        parse::condition(text, vocabulary)
    }

    pub fn compare(fact: &str, operator: Operator, literal: Literal) -> Self {
        Self::Term(fact.to_owned(), Check::Compare(operator, literal))
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Not(inner) => *inner,
            other => Self::Not(Box::new(other)),
        }
    }

    /// The negation, with `not` moved inwards where that reads better.
    pub fn opposite(self) -> Self {
        match self {
            Self::All(parts) => Self::Any(parts.into_iter().map(Self::negated).collect()),
            other => other.negated(),
        }
    }

    /// Both, without whichever of them the other implies.
    pub fn and(self, other: Self) -> Self {
        let parts =
            |condition| if let Self::All(parts) = condition { parts } else { vec![condition] };
        let mut both = [parts(self), parts(other)].concat();
        while let Some(needless) =
            (0..both.len()).find(|&a| (0..both.len()).any(|b| a != b && both[b].implies(&both[a])))
        {
            both.remove(needless);
        }
        if both.len() == 1 { both.remove(0) } else { Self::All(both) }
    }

    /// Every question that the condition asks, in the order written.
    pub fn terms(&self) -> Vec<(&str, &Check)> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::Term(fact, check) => vec![(fact, check)],
            Self::Not(inner) => inner.terms(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::terms).collect(),
        }
    }

    /// The facts that the condition asks about, each once.
    pub fn facts(&self) -> Vec<&str> {
        let facts: indexmap::IndexSet<_> = self.terms().into_iter().map(|(fact, _)| fact).collect();
        facts.into_iter().collect()
    }

    fn binding(&self) -> u8 {
        match self {
            Self::Any(_) => 0,
            Self::All(_) => 1,
            _ => 2,
        }
    }

    /// Writes an operand, in parentheses if it binds less tightly than `binding`.
    fn write_operand(&self, f: &mut fmt::Formatter<'_>, binding: u8) -> fmt::Result {
        if self.binding() < binding { write!(f, "({self})") } else { write!(f, "{self}") }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "{value}"),
            Self::Term(fact, check) => write!(f, "{fact}{check}"),
            Self::Not(inner) => {
                f.write_str("not ")?;
                inner.write_operand(f, 2)
            }
            Self::All(parts) | Self::Any(parts) => {
                let joint = if matches!(self, Self::All(_)) { " and " } else { " or " };
                parts.iter().enumerate().try_for_each(|(index, part)| {
                    f.write_str(if index == 0 { "" } else { joint })?;
                    part.write_operand(f, self.binding() + 1)
                })
            }
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IsSet => Ok(()),
            Self::Compare(operator, literal) => write!(f, " {} {literal}", operator.symbol()),
            Self::In(literals) => {
                let literals: Vec<_> = literals.iter().map(Literal::to_string).collect();
                write!(f, " in [{}]", literals.join(", "))
            }
            Self::Matches(expression) => {
                write!(f, " matches {}", Literal::Text(expression.clone().into()))
            }
        }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(number) => f.write_str(number),
            Self::Text(text) => write!(f, "\"{}\"", text.replace('"', "\"\"")),
        }
    }
}

impl Operator {
    /// Longer symbols come first, as the lexer needs.
    const ALL: [Self; 6] =
        [Self::Equal, Self::NotEqual, Self::AtMost, Self::AtLeast, Self::Less, Self::Greater];

    fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Greater => ">",
            Self::AtLeast => ">=",
        }
    }

    fn orders(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.to_string()
    }
}

impl TryFrom<String> for Condition {
    type Error = SpanError;

    fn try_from(text: String) -> Result<Self, SpanError> {
        Self::parse(&text, &Vocabulary { is_stored: true, ..Vocabulary::default() })
    }
}
