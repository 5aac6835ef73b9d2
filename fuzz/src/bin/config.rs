#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| ironlease_chaos_tests::parsers::config(data));
