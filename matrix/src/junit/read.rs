//! Streams a JUnit file as the tests and attempts of one session.
//!
//! Cases of one name are one test. Each is a run of its own, of which the worst will stand, for they may be
//! different tests that share a name. The exception is pytest-rerunfailures: it writes each failed attempt
//! as an empty case, so in pytest's files the case after an empty one is its retry.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};

use encoding_rs::Encoding;

use quick_xml::encoding::DecodingReader;
use quick_xml::events::attributes::Attribute;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::attempts;
use super::case::{self, Case, CaseStatus, Child, Tag};
use super::dialect::{self, ctest, gtest, pytest};
use crate::names::Names;
use crate::observation::Observation;

const MAX_DEPTH: usize = 64;
/// A test case is held in memory whole, with all that it printed.
const MAX_CASE_BYTES: u64 = 128 << 20;

/// Why a JUnit file is not a complete account of a run.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("the file is empty")]
    Empty,
    #[error("it is not XML")]
    NotXml,
    #[error("it is not JUnit: its root element is <{0}>")]
    OtherRoot(String),
    #[error("it is cut off")]
    CutOff,
    #[error("it is not well-formed XML near byte {1}: {0}")]
    IllFormed(String, u64),
    #[error("a test case or a piece of text in it is larger than {} MiB", MAX_CASE_BYTES >> 20)]
    TooLarge,
    #[error("it holds no test case")]
    NoCases,
    #[error("it tells of failures that no test case shows")]
    HiddenFailures,
    #[error("the program ended in the middle of its run, and the tests after that are missing")]
    EndedEarly,
}

pub(crate) enum Found<'a> {
    /// The next test, before its first attempt. `name` is the number of `id` in the [`Names`].
    Test {
        id: &'a str,
        name: u32,
    },
    Attempt {
        test: u32,
        ms: u32,
        retry: bool,
        seen: Observation,
    },
}

/// Gives `visit` what `input` holds. Whatever came before an error has been visited.
pub(crate) fn read(
    input: impl Read,
    names: &mut Names,
    visit: impl FnMut(Found),
) -> Result<(), Unusable> {
    let mut input = BufReader::with_capacity(1 << 16, input.take(MAX_CASE_BYTES));
    let has_mark = input.fill_buf().is_ok_and(|start| Encoding::for_bom(start).is_some());
    let mut reader = Reader::from_reader(DecodingReader::new(input));
    let mut state = State {
        names,
        visit,
        open: Vec::new(),
        suite: Suite::default(),
        id: String::new(),
        case: None,
        known: Vec::new(),
        tally: Tally::default(),
    };
    let mut buffer = Vec::new();
    let ended = loop {
        buffer.clear();
        if state.case.is_none() {
            reader.get_mut().get_mut().get_mut().set_limit(MAX_CASE_BYTES);
        }
        let handled = match reader.read_event_into(&mut buffer) {
            Ok(Event::Eof) => break state.finish(),
            Ok(Event::Decl(declaration))
                if reader.buffer_position() == declaration.len() as u64 + 4 =>
            {
                // Editors change a file's encoding and leave its declaration, which was just read as it is.
                if let Some(declared) = declaration.encoder()
                    && !has_mark
                    && declared.is_ascii_compatible()
                {
                    reader.get_mut().set_encoding(declared);
                }
                Ok(())
            }
            Ok(event) => state.handle(event),
            Err(quick_xml::Error::Syntax(_)) if !state.open.is_empty() => Err(Unusable::CutOff),
            Err(error) => Err(unparsed(&error)),
        };
        match handled {
            Ok(()) => {}
            Err(Unusable::IllFormed(cause, _)) => {
                break Err(Unusable::IllFormed(cause, reader.buffer_position()));
            }
            Err(other) => break Err(other),
        }
    };

    // A case that was cut off says nothing, unless it had already failed.
    if state.case.as_ref().is_some_and(attempts::any_failed) {
        state.close_case();
    }
    if reader.get_ref().get_ref().get_ref().limit() == 0 { Err(Unusable::TooLarge) } else { ended }
}

fn ill_formed(cause: impl std::fmt::Display) -> Unusable {
    Unusable::IllFormed(crate::text::one_line(&cause.to_string(), 200), 0)
}

/// The parser's own message is only "ill-formed XML".
fn unparsed(error: &quick_xml::Error) -> Unusable {
    ill_formed(std::error::Error::source(error).unwrap_or(error))
}

/// An open `<testsuite>` or `<testsuites>`.
#[derive(Clone, Copy, Default)]
struct Suite {
    /// Counted from 1.
    number: u32,
    is_pytest: bool,
    is_gtest_listing: bool,
    never_started: bool,
    /// The tally of failures when it opened, if its header claims any.
    failures_before: Option<u64>,
}

enum Element {
    /// With the suite that it is in.
    Suite {
        outer: Suite,
    },
    Case,
    Result,
    Output,
    Other,
}

#[derive(Default)]
struct Tally {
    suites: u32,
    tests: u32,
    nameless: u32,
    failures: u64,
    hides_failures: bool,
    ended_early: bool,
}

/// A test that has had a case.
#[derive(Clone, Copy)]
struct Known {
    test: u32,
    /// The suite in which its next case would be a retry.
    retried_in: Option<u32>,
}

struct State<'a, V> {
    names: &'a mut Names,
    visit: V,
    open: Vec<Element>,
    /// The innermost open one.
    suite: Suite,
    /// That of the open case. One buffer serves them all.
    id: String,
    case: Option<Case>,
    /// By the number of its name.
    known: Vec<Option<Known>>,
    tally: Tally,
}

impl<V: FnMut(Found)> State<'_, V> {
    fn handle(&mut self, event: Event) -> Result<(), Unusable> {
        match event {
            Event::Start(tag) => self.open(&tag)?,
            Event::Empty(tag) => {
                self.open(&tag)?;
                self.close();
            }
            Event::End(_) => self.close(),
            Event::Text(text) if self.tally.suites == 0 && !text.trim().is_empty() => {
                return Err(Unusable::NotXml);
            }
            Event::Text(text) => self.append(|| text.xml10_content()),
            Event::CData(text) => self.append(|| text.xml10_content()),
            Event::GeneralRef(reference) => {
                let named =
                    || quick_xml::escape::resolve_predefined_entity(&reference).map(Cow::from);
                let numbered = || Some(reference.resolve_char_ref().ok()??.to_string().into());
                self.append(|| {
                    named().or_else(numbered).unwrap_or_else(|| format!("&{};", &*reference).into())
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn append<'a>(&mut self, text: impl FnOnce() -> Cow<'a, str>) {
        let Some(case) = &mut self.case else { return };
        match (self.open.last(), case.children.last_mut()) {
            (Some(Element::Result), Some(child)) => child.text.push_str(&text()),
            (Some(Element::Output), _) => case.output.push_str(&text()),
            _ => {}
        }
    }

    fn open(&mut self, tag: &BytesStart) -> Result<(), Unusable> {
        if self.open.len() >= MAX_DEPTH {
            return Err(ill_formed(format!("elements are nested more than {MAX_DEPTH} deep")));
        }
        let element = match (tag.local_name().into_inner(), self.open.last()) {
            ("testsuites" | "testsuite", _) if self.case.is_none() => self.open_suite(tag)?,
            (root, None) => return Err(Unusable::OtherRoot(crate::text::one_line(root, 40))),
            ("testcase", _) if self.case.is_some() => {
                return Err(ill_formed("a test case is inside another"));
            }
            ("testcase", _) => self.open_case(tag)?,
            ("failure", Some(Element::Case)) => self.open_result(Tag::Failure, tag)?,
            ("error" | "internalError", Some(Element::Case)) => {
                self.open_result(Tag::Error, tag)?
            }
            ("skipped", Some(Element::Case)) => self.open_result(Tag::Skipped, tag)?,
            ("flakyFailure" | "flakyError", Some(Element::Case)) => {
                self.open_result(Tag::Flaky, tag)?
            }
            ("rerunFailure" | "rerunError", Some(Element::Case)) => {
                self.open_result(Tag::Rerun, tag)?
            }
            ("stackTrace", Some(Element::Result)) => Element::Result,
            ("system-out" | "system-err", Some(Element::Case)) => Element::Output,
            (name, _) if ["failure", "error"].iter().any(|bad| bad.eq_ignore_ascii_case(name)) => {
                self.tally.hides_failures = true;
                Element::Other
            }
            _ => Element::Other,
        };
        self.open.push(element);
        Ok(())
    }

    fn open_suite(&mut self, tag: &BytesStart) -> Result<Element, Unusable> {
        let [name, failures, errors, time, timestamp] =
            attributes(tag, ["name", "failures", "errors", "time", "timestamp"])?;
        let claims_failures = [&failures, &errors]
            .iter()
            .any(|count| count.trim().parse::<u64>().is_ok_and(|n| n > 0));
        let outer = self.suite;
        let is_root_list = self.open.is_empty() && tag.local_name().into_inner() == "testsuites";
        self.tally.suites += 1;
        self.suite = Suite {
            number: self.tally.suites,
            is_pytest: outer.is_pytest || pytest::names_its_suite(&name),
            is_gtest_listing: outer.is_gtest_listing
                || is_root_list && gtest::is_listing(&name, &failures, &time),
            never_started: gtest::is_zero(&timestamp),
            failures_before: claims_failures.then_some(self.tally.failures),
        };
        Ok(Element::Suite { outer })
    }

    fn open_case(&mut self, tag: &BytesStart) -> Result<Element, Unusable> {
        let [class, name, time, status, result, timestamp] =
            attributes(tag, ["classname", "name", "time", "status", "result", "timestamp"])?;
        let is_gtest = !result.is_empty();
        self.id.clear();
        self.id.extend(case::id(&class, &name, is_gtest, !status.is_empty()));
        let not_run = if is_gtest && gtest::is_zero(&timestamp) {
            let was_stopped = self.suite.never_started || self.suite.failures_before.is_some();
            gtest::unstarted(&result, &time, was_stopped)
        } else {
            (self.suite.is_gtest_listing && time.is_empty()).then_some(gtest::ONLY_LISTED)
        };
        self.case = Some(Case {
            ms: case::milliseconds(&time),
            status: not_run.unwrap_or_else(|| CaseStatus::new(&status, &result)),
            is_ctest: ctest::wrote(&class, &name, &status, &result),
            ..Case::default()
        });
        Ok(Element::Case)
    }

    fn open_result(&mut self, tag: Tag, element: &BytesStart) -> Result<Element, Unusable> {
        let [kind, message] = attributes(element, ["type", "message"])?.map(Cow::into_owned);
        self.tally.failures += u64::from(tag != Tag::Skipped);
        if let Some(case) = &mut self.case {
            case.children.push(Child { tag, kind, message, text: String::new() });
        }
        Ok(Element::Result)
    }

    fn close(&mut self) {
        match self.open.pop() {
            Some(Element::Case) => self.close_case(),
            Some(Element::Suite { outer }) => {
                let closed = std::mem::replace(&mut self.suite, outer);
                self.tally.hides_failures |= closed.failures_before == Some(self.tally.failures);
            }
            _ => {}
        }
    }

    fn close_case(&mut self) {
        let Some(mut case) = self.case.take() else { return };
        self.tally.ended_early |= case.children.iter().any(dialect::ends_the_program);
        let is_empty_pytest_case =
            self.suite.is_pytest && case.children.is_empty() && case.status == CaseStatus::Ran;
        if self.id.is_empty() {
            if is_empty_pytest_case {
                case.status = pytest::INTERRUPTED;
            }
            self.tally.nameless += 1;
            self.id = format!("(nameless test {})", self.tally.nameless);
        }
        let name = self.names.number(&self.id);
        if self.known.len() <= name as usize {
            self.known.resize(name as usize + 1, None);
        }
        let known = self.known[name as usize].get_or_insert_with(|| {
            (self.visit)(Found::Test { id: &self.id, name });
            self.tally.tests += 1;
            Known { test: self.tally.tests - 1, retried_in: None }
        });
        let mut retry = known.retried_in == Some(self.suite.number);
        known.retried_in = is_empty_pytest_case.then_some(self.suite.number);
        let (test, ms) = (known.test, case.ms);
        attempts::each(case, |seen| {
            (self.visit)(Found::Attempt { test, ms, retry, seen });
            retry = true;
        });
    }

    fn finish(&self) -> Result<(), Unusable> {
        match self.tally {
            _ if !self.open.is_empty() => Err(Unusable::CutOff),
            Tally { suites: 0, .. } => Err(Unusable::Empty),
            Tally { tests: 0, .. } => Err(Unusable::NoCases),
            Tally { hides_failures: true, .. } => Err(Unusable::HiddenFailures),
            Tally { ended_early: true, .. } => Err(Unusable::EndedEarly),
            _ => Ok(()),
        }
    }
}

/// The values of the attributes `names`, empty where absent.
fn attributes<'a, const N: usize>(
    tag: &'a BytesStart,
    names: [&str; N],
) -> Result<[Cow<'a, str>; N], Unusable> {
    let mut values = [const { Cow::Borrowed("") }; N];
    for attribute in tag.attributes().with_checks(false) {
        let attribute = attribute.map_err(ill_formed)?;
        if let Some(index) = names.iter().position(|&name| name == attribute.key.0) {
            values[index] = unescaped(attribute)?;
        }
    }
    Ok(values)
}

fn unescaped(attribute: Attribute<'_>) -> Result<Cow<'_, str>, Unusable> {
    match memchr::memchr2(b'&', b'<', attribute.value.as_bytes()) {
        None => Ok(attribute.value),
        Some(_) if attribute.value.contains('<') => Err(ill_formed("an attribute holds a raw `<`")),
        Some(_) => {
            attribute.normalized_value(XmlVersion::Implicit1_0).map_err(|error| unparsed(&error))
        }
    }
}
