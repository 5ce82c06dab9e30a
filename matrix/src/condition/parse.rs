//! Builds a condition from tokens, checking names and types against the catalog.

use std::ops::Range;

use super::lex::{Token, tokens};
use super::{Check, Condition, Expression, Literal};
use crate::diagnostic::SpanError;
use crate::facts::catalog::{self, CATALOG, FactType};
use crate::text::suggestion;
use crate::version::is_version;

const MAX_DEPTH: usize = 64;

/// The names that a config adds to the catalog. `None` accepts any name.
#[derive(Clone, Debug, Default)]
pub struct Vocabulary {
    pub row_keys: Option<Vec<String>>,
    pub custom: Option<Vec<String>>,
    /// A stored condition may name any fact, since a release that knows more may have written it.
    pub is_stored: bool,
}

pub(super) fn condition(text: &str, vocabulary: &Vocabulary) -> Result<Condition, SpanError> {
    let mut parser = Parser::new(text, vocabulary)?;
    let condition = parser.disjunction()?;
    parser.expect(&Token::End, "`and`, `or` or the end")?;
    Ok(condition)
}

/// The normal spelling and the type of the fact that `text` names.
pub(crate) fn parse_fact_name(text: &str) -> Result<(String, FactType), SpanError> {
    let any_name = Vocabulary::default();
    let mut parser = Parser::new(text, &any_name)?;
    let fact = parser.fact()?;
    parser.expect(&Token::End, "a fact's name")?;
    Ok(fact)
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(Token<'a>, Range<usize>)>,
    position: usize,
    depth: usize,
    vocabulary: &'a Vocabulary,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, vocabulary: &'a Vocabulary) -> Result<Self, SpanError> {
        Ok(Self { text, tokens: tokens(text)?, position: 0, depth: 0, vocabulary })
    }

    fn peek(&self) -> (Token<'a>, Range<usize>) {
        self.tokens[self.position.min(self.tokens.len() - 1)].clone()
    }

    fn accept(&mut self, wanted: &Token) -> bool {
        let found = match (self.peek().0, wanted) {
            (Token::Word(word), Token::Word(keyword)) => word.eq_ignore_ascii_case(keyword),
            (token, _) => token == *wanted,
        };
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, token: &Token, description: &str) -> Result<(), SpanError> {
        if self.accept(token) { Ok(()) } else { Err(self.unexpected(description)) }
    }

    fn unexpected(&self, wanted: &str) -> SpanError {
        let (token, span) = self.peek();
        let found = match token {
            Token::End => "the end".to_owned(),
            _ => format!("`{}`", &self.text[span.clone()]),
        };
        SpanError::new(span, format!("expected {wanted}, found {found}"))
    }

    fn joined(
        &mut self,
        keyword: &str,
        operand: fn(&mut Self) -> Result<Condition, SpanError>,
        join: fn(Vec<Condition>) -> Condition,
    ) -> Result<Condition, SpanError> {
        let mut parts = vec![operand(self)?];
        while self.accept(&Token::Word(keyword)) {
            parts.push(operand(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn disjunction(&mut self) -> Result<Condition, SpanError> {
        self.joined(
            "or",
            |parser| parser.joined("and", Self::operand, Condition::All),
            Condition::Any,
        )
    }

    fn operand(&mut self) -> Result<Condition, SpanError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(SpanError::new(
                self.peek().1,
                format!("nested more than {MAX_DEPTH} deep"),
            ));
        }
        let operand = if self.accept(&Token::Word("not")) {
            Condition::Not(Box::new(self.operand()?))
        } else if self.accept(&Token::Punctuation('(')) {
            let inner = self.disjunction()?;
            self.expect(&Token::Punctuation(')'), "`)`")?;
            inner
        } else if let Some(value) = self.boolean() {
            Condition::Constant(value)
        } else {
            self.term()?
        };
        self.depth -= 1;
        Ok(operand)
    }

    fn boolean(&mut self) -> Option<bool> {
        [("true", true), ("false", false)]
            .into_iter()
            .find_map(|(word, value)| self.accept(&Token::Word(word)).then_some(value))
    }

    fn term(&mut self) -> Result<Condition, SpanError> {
        let fact_span = self.peek().1;
        let (fact, kind) = self.fact()?;
        let (token, span) = self.peek();
        let misuse = |span, what: &str| {
            SpanError::new(span, format!("`{fact}` is {}: {what}", kind.describe()))
        };
        let check = if let Token::Operator(operator) = token {
            if operator.orders()
                && matches!(kind, FactType::Bool | FactType::Text | FactType::Choice(_))
            {
                return Err(misuse(span, "it has no order"));
            }
            self.position += 1;
            Check::Compare(operator, self.literal(&fact, kind, operator.orders())?)
        } else if self.accept(&Token::Word("in")) {
            Check::In(self.list(&fact, kind)?)
        } else if self.accept(&Token::Word("not")) {
            self.expect(&Token::Word("in"), "`in`")?;
            let list = self.list(&fact, kind)?;
            return Ok(Condition::Term(fact, Check::In(list)).negated());
        } else if self.accept(&Token::Word("matches")) {
            if matches!(kind, FactType::Bool | FactType::Number) {
                return Err(misuse(span, "`matches` needs text"));
            }
            let (pattern, span) = self.quoted("a regular expression in quotes")?;
            let is_stored = self.vocabulary.is_stored;
            let expression = if is_stored { pattern.try_into() } else { Expression::new(&pattern) };
            Check::Matches(expression.map_err(|cause| SpanError::new(span, cause))?)
        } else if matches!(kind, FactType::Bool | FactType::Package | FactType::Loose) {
            Check::IsSet
        } else {
            return Err(misuse(fact_span, "compare it with a value"));
        };
        Ok(Condition::Term(fact, check))
    }

    fn quoted(&mut self, description: &str) -> Result<(String, Range<usize>), SpanError> {
        let (Token::Quoted(text), span) = self.peek() else {
            return Err(self.unexpected(description));
        };
        self.position += 1;
        Ok((text, span))
    }

    fn fact(&mut self) -> Result<(String, FactType), SpanError> {
        let (Token::Word(word), span) = self.peek() else {
            return Err(self.unexpected("a fact"));
        };
        self.position += 1;
        let name = match word {
            "gpu.attribute" | "package" | "env" => self.call(word)?,
            _ => word.to_owned(),
        };
        let unknown =
            |help| SpanError::new(span.clone(), format!("unknown fact `{name}`")).help(help);
        for (family, names) in
            [("row.", &self.vocabulary.row_keys), ("custom.", &self.vocabulary.custom)]
        {
            if let (Some(key), Some(names)) = (name.strip_prefix(family), names)
                && !names.iter().any(|name| name == key)
            {
                let names: Vec<_> = names.iter().map(|name| format!("{family}{name}")).collect();
                return Err(unknown(suggestion(&name, names.iter().map(String::as_str))));
            }
        }
        let Some(spec) = catalog::lookup(&name) else {
            if self.vocabulary.is_stored {
                return Ok((name, FactType::Loose));
            }
            let stems = CATALOG.iter().filter_map(|spec| spec.name.split('(').next());
            return Err(unknown(suggestion(&name, stems)));
        };
        Ok((name, spec.kind))
    }

    fn call(&mut self, function: &str) -> Result<String, SpanError> {
        self.expect(&Token::Punctuation('('), "`(`")?;
        let name = match (function, self.peek().0) {
            ("package", Token::Quoted(name)) if !name.contains('"') => catalog::package(&name),
            ("env", Token::Quoted(name)) if !name.contains('"') => catalog::env(&name),
            ("gpu.attribute", token) => match token {
                Token::Number(number) if let Ok(number) = number.parse::<u16>() => {
                    catalog::attribute(number)
                }
                _ => return Err(self.unexpected("an attribute's number")),
            },
            _ => return Err(self.unexpected("a name in quotes")),
        };
        self.position += 1;
        self.expect(&Token::Punctuation(')'), "`)`")?;
        Ok(name)
    }

    fn list(&mut self, fact: &str, kind: FactType) -> Result<Vec<Literal>, SpanError> {
        self.expect(&Token::Punctuation('['), "`[`")?;
        let mut literals = vec![self.literal(fact, kind, false)?];
        while self.accept(&Token::Punctuation(',')) && self.peek().0 != Token::Punctuation(']') {
            literals.push(self.literal(fact, kind, false)?);
        }
        self.expect(&Token::Punctuation(']'), "`,` or `]`")?;
        Ok(literals)
    }

    fn literal(&mut self, fact: &str, kind: FactType, ordered: bool) -> Result<Literal, SpanError> {
        use FactType::{Bool, Choice, Loose, Number, Package, Text, Version};

        let (token, span) = self.peek();
        let written = &self.text[span.clone()];
        let wanted =
            if ordered && kind == Loose { "ordered as a version".into() } else { kind.describe() };
        let wrong = || SpanError::new(span.clone(), format!("`{fact}` is {wanted}, not {written}"));
        if let Some(value) = self.boolean() {
            let fits = matches!(kind, Bool | Loose | Package) && !ordered;
            return if fits { Ok(Literal::Bool(value)) } else { Err(wrong()) };
        }
        let literal = match (token, kind) {
            (Token::Number(number), Number) if number.parse::<f64>().is_ok() => {
                Literal::Number(number.into())
            }
            (Token::Number(number), Version | Package | Loose) if is_version(number) => {
                Literal::Number(number.into())
            }
            (Token::Quoted(text), Version | Package) if is_version(&text) => Literal::Number(text),
            (Token::Quoted(text), Loose) if ordered && is_version(&text) => Literal::Number(text),
            (Token::Quoted(text), Text | Loose | Package) if !ordered => Literal::Text(text),
            (Token::Quoted(text), Choice(choices)) => {
                if !choices.iter().any(|choice| choice.eq_ignore_ascii_case(&text)) {
                    return Err(wrong().help(suggestion(&text, choices.iter().copied())));
                }
                Literal::Text(text.to_ascii_lowercase())
            }
            (Token::Word(_) | Token::Number(_), Text | Choice(_) | Loose) if !ordered => {
                return Err(SpanError::new(span, "text needs quotes")
                    .help(format!("did you mean `\"{written}\"`?")));
            }
            (Token::Word(_) | Token::Number(_) | Token::Quoted(_), _) => return Err(wrong()),
            _ => return Err(self.unexpected("a value")),
        };
        self.position += 1;
        Ok(literal)
    }
}
