//! Splits a condition into tokens.

use std::ops::Range;

use winnow::ascii::multispace0;
use winnow::combinator::{alt, delimited, opt, repeat};
use winnow::prelude::*;
use winnow::stream::{AsChar, LocatingSlice, Location};
use winnow::token::{none_of, one_of, take_while};

use super::Operator;
use crate::diagnostic::SpanError;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Number(&'a str),
    Quoted(String),
    Operator(Operator),
    Punctuation(char),
    End,
}

type Input<'a> = LocatingSlice<&'a str>;

/// The tokens of `text` with their places, closed by [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, Range<usize>)>, SpanError> {
    let mut input = LocatingSlice::new(text);
    let mut tokens = Vec::new();
    loop {
        let _: winnow::Result<_> = multispace0.parse_next(&mut input);
        let start = input.current_token_start();
        if input.is_empty() {
            tokens.push((Token::End, start..start));
            return Ok(tokens);
        }
        tokens.push(token.with_span().parse_next(&mut input).map_err(|_| stray(text, start))?);
    }
}

fn token<'a>(input: &mut Input<'a>) -> winnow::Result<Token<'a>> {
    let rest = || take_while(0.., (AsChar::is_alphanum, '_', '.', '-'));
    alt((
        (one_of((AsChar::is_alpha, '_')), rest()).take().map(Token::Word),
        (opt('-'), one_of(AsChar::is_dec_digit), rest()).take().map(Token::Number),
        alt((quoted('"'), quoted('\''))).map(Token::Quoted),
        alt(Operator::ALL.map(|operator| operator.symbol().value(Token::Operator(operator)))),
        one_of(['(', ')', '[', ']', ',']).map(Token::Punctuation),
    ))
    .parse_next(input)
}

/// A quote is escaped by doubling it, which leaves backslashes to regular expressions.
fn quoted<'a>(quote: char) -> impl Parser<Input<'a>, String, winnow::error::ContextError> {
    delimited(quote, repeat(0.., alt(((quote, quote).value(quote), none_of(quote)))), quote)
}

fn stray(text: &str, start: usize) -> SpanError {
    let rest = &text[start..];
    let slips = [
        ("&&", "and"),
        ("||", "or"),
        ("=>", ">="),
        ("=<", "<="),
        ("=~", "matches"),
        ("=", "=="),
        ("!", "not"),
    ];
    if let Some((slip, meant)) = slips.into_iter().find(|(slip, _)| rest.starts_with(slip)) {
        return SpanError::new(start..start + slip.len(), format!("`{slip}` is not an operator"))
            .help(format!("did you mean `{meant}`?"));
    }
    match rest.chars().next().unwrap_or(' ') {
        '"' | '\'' => SpanError::new(start..text.len(), "this quote is never closed"),
        stray => {
            let error =
                SpanError::new(start..start + stray.len_utf8(), format!("unexpected {stray:?}"));
            if "“”‘’".contains(stray) { error.help("use straight quotes") } else { error }
        }
    }
}
