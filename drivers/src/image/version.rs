//! What a server's answer says about which version of a file it holds.

use http::HeaderMap;
use ironlease_types::ImageUrl;

use crate::transport::header_text;

#[derive(Clone, PartialEq)]
pub struct Version {
    /// Where the redirects ended. A validator tells versions apart only at one URL. No message names it.
    pub target: ImageUrl,
    /// The server's ETag or modification date.
    pub validator: Option<String>,
    /// Whether other bytes at that target would have another validator.
    pub is_reliable: bool,
}

impl Version {
    pub fn of(target: ImageUrl, headers: &HeaderMap) -> Self {
        let header = |name| header_text(headers, name);
        let date = |name| httpdate::parse_http_date(header(name)?).ok();
        let exact = header("etag").filter(|tag| !tag.starts_with("W/")).or(header("last-modified"));
        // A date has whole seconds, and many servers make their ETag of it.
        let may_change_unseen =
            date("last-modified").zip(date("date")).is_some_and(|(modified, now)| modified >= now);
        let forbids_keeping = header("cache-control").is_some_and(|rules| rules.contains("no-store"));
        Self {
            target,
            validator: exact.or(header("etag")).map(str::to_owned),
            is_reliable: exact.is_some() && !may_change_unseen && !forbids_keeping,
        }
    }

    /// The target's query is left out, because a signature in it differs from one answer to the next.
    pub fn resembles(&self, other: &Self) -> bool {
        self.validator == other.validator && self.target.expose().path() == other.target.expose().path()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_validator_that_changes_with_the_bytes_is_relied_on() {
        let (earlier, now) = ("Mon, 01 Jan 2024 00:00:00 GMT", "Mon, 01 Jan 2024 00:00:01 GMT");
        for (given, is_reliable) in [
            (&[("etag", "\"1\"")][..], true),
            (&[("etag", "W/\"1\""), ("last-modified", earlier)], true),
            (&[("etag", "W/\"1\"")], false),
            (&[("etag", "\"1\""), ("last-modified", now)], false),
            (&[("etag", "\"1\""), ("cache-control", "private, no-store")], false),
            (&[], false),
        ] {
            let headers = given
                .iter()
                .copied()
                .chain([("date", now)])
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let version = Version::of("http://images.test/a".parse().unwrap(), &headers.collect());
            assert_eq!(version.is_reliable, is_reliable, "{given:?}");
        }
    }
}
