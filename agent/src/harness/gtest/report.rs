//! The XML or JSON report that a program writes when it ends.

use std::borrow::Cow;
use std::path::Path;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use serde_json::Value;

pub(super) const FILE_NAME: &str = "report";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Xml,
    Json,
}

impl Format {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Xml => "xml",
            Self::Json => "json",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CaseResult {
    Passed,
    Failed,
    Skipped,
    Disabled,
}

pub(super) struct Case {
    /// `Suite.Test`.
    pub(super) name: String,
    pub(super) result: CaseResult,
    /// As the program wrote it, with its properties.
    pub(super) source: String,
}

/// `None` if the program left no report, or only part of one.
pub(super) fn read(path: &Path, format: Format) -> Option<Vec<Case>> {
    let bytes = std::fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    match format {
        Format::Xml => xml_cases(&text),
        Format::Json => json_cases(&text),
    }
}

/// Where `char` is signed, GoogleTest's JSON has each byte of UTF-8 as a character of its own.
pub(super) fn repaired(name: &str) -> String {
    let bytes: Option<Vec<u8>> =
        name.chars().map(|character| u8::try_from(character).ok()).collect();
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_else(|| name.to_owned())
}

fn case_result(result: &str, has_failure: bool) -> CaseResult {
    match result.to_ascii_lowercase().as_str() {
        _ if has_failure => CaseResult::Failed,
        "skipped" => CaseResult::Skipped,
        "suppressed" => CaseResult::Disabled,
        _ => CaseResult::Passed,
    }
}

fn json_cases(text: &str) -> Option<Vec<Case>> {
    let document: Value = serde_json::from_str(text).ok()?;
    let mut cases = Vec::new();
    for suite in document["testsuites"].as_array()? {
        for case in suite["testsuite"].as_array()? {
            let name = repaired(&format!("{}.{}", suite["name"].as_str()?, case["name"].as_str()?));
            let result = case_result(case["result"].as_str()?, case["failures"].is_array());
            cases.push(Case { name, result, source: case.to_string() });
        }
    }
    Some(cases)
}

fn xml_cases(text: &str) -> Option<Vec<Case>> {
    let (mut reader, mut cases) = (Reader::from_str(text), Vec::new());
    let (mut open, mut has_failure) = (None, false);
    loop {
        let start = reader.buffer_position() as usize;
        let closed = match reader.read_event().ok()? {
            Event::Eof => return None,
            Event::End(tag) if tag.name().0 == "testsuites" => return Some(cases),
            Event::Empty(tag) if tag.name().0 == "testcase" => Some((start, tag)),
            Event::Start(tag) if tag.name().0 == "testcase" => open.replace((start, tag)),
            Event::End(tag) if tag.name().0 == "testcase" => open.take(),
            Event::Start(tag) | Event::Empty(tag) => {
                has_failure |= tag.name().0 == "failure";
                None
            }
            _ => None,
        };
        if let Some((start, tag)) = closed {
            cases.push(Case {
                name: format!("{}.{}", attribute(&tag, "classname")?, attribute(&tag, "name")?),
                result: case_result(&attribute(&tag, "result")?, std::mem::take(&mut has_failure)),
                source: text[start..reader.buffer_position() as usize].to_owned(),
            });
        }
    }
}

fn attribute<'a>(tag: &'a BytesStart, name: &str) -> Option<Cow<'a, str>> {
    tag.try_get_attribute(name).ok()??.normalized_value(XmlVersion::Implicit1_0).ok()
}
