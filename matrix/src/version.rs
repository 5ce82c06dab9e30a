//! Dotted versions, compared part by part.

use std::cmp::Ordering;

/// The leading numeric parts of a version: `2.5.0rc1` has 2, 5 and 0.
pub fn parts(version: &str) -> Vec<u64> {
    let numeric = version.split(|c: char| c != '.' && !c.is_ascii_digit()).next();
    numeric.unwrap_or_default().split('.').map_while(|part| part.parse().ok()).collect()
}

/// Whether `text` is nothing but numbers and the dots between them.
pub fn is_version(text: &str) -> bool {
    parts(text).len() == text.split('.').count()
        && text.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit())
}

/// Compares as far as `literal` goes, so that 580.65.06 equals 580.
///
/// `None` where either side does not start with a number, or for `13,10`, which may be a list.
pub fn compare(version: &str, literal: &str) -> Option<Ordering> {
    let has_comma =
        version.trim_start_matches(|c: char| c == '.' || c.is_ascii_digit()).starts_with(',');
    let (mut version, literal) = (parts(version), parts(literal));
    if has_comma || version.is_empty() || literal.is_empty() {
        return None;
    }
    version.resize(literal.len(), 0);
    Some(version.cmp(&literal))
}

#[cfg(test)]
mod tests {
    use super::Ordering::{Equal, Greater, Less};
    use super::*;

    #[test]
    fn compares_part_by_part_as_far_as_the_literal_goes() {
        assert_eq!(compare("13.10", "13.9"), Some(Greater));
        assert_eq!(compare("580.65.06", "580"), Some(Equal));
        assert_eq!(compare("580.65.06", "580.65.6"), Some(Equal));
        assert_eq!(compare("13", "13.1"), Some(Less));
        assert_eq!(compare("2.5.0rc1", "2.5"), Some(Equal));
        assert_eq!(compare("latest", "580"), None);
        assert_eq!(compare("13,10", "13.9"), None);
    }

    #[test]
    fn tells_versions_from_other_text() {
        assert!(is_version("580.65.06"));
        for text in ["", "1.", "1..2", "3.14t", "-1"] {
            assert!(!is_version(text), "{text}");
        }
    }
}
