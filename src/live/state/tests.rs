//! A state against a model of maps, through evictions, rewrites of its journal and restores.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use fluss_core::error::ErrorKind;
use rand::prelude::*;

use super::*;

const VALUES: Table = Table(0);
const BAGS: Table = Table(1);

fn open(dir: &Path, end: Option<JournalEnd>) -> Result<State> {
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1 << 20));
    let mut state = State::new(&Layout(vec![false, true]), &pool, Some(dir.to_owned()));
    state.keep_in(&dir.join("s"), end).map(|()| state)
}

fn save(state: &mut State) -> JournalEnd {
    let seal = state.seal().unwrap().unwrap();
    let end = seal.end;
    seal.around(|| Ok(())).unwrap();
    end
}

fn items(state: &mut State, key: &[u8], after: Option<&[u8]>) -> Vec<(Vec<u8>, Counts)> {
    let mut items = Vec::new();
    let collect = |item: &[u8], counts| {
        items.push((item.to_vec(), counts));
        true
    };
    state.scan(BAGS, key, after, collect).unwrap();
    items
}

#[derive(Clone, Default)]
struct Model {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    bags: BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, Counts>>,
}

/// A few of them share a beginning that is longer than a key on disk can be.
fn bytes(number: u32) -> Vec<u8> {
    let padding = if number.is_multiple_of(500) { 70_000 } else { number as usize % 60 };
    [vec![7; padding], number.to_be_bytes().to_vec()].concat()
}

#[test]
fn state_equals_its_model_through_spills_and_restores() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let (mut state, mut model) = (open(dir.path(), None).unwrap(), Model::default());
    let (mut saved, mut spills) = ((save(&mut state), model.clone()), 0);
    for round in 0..12 {
        for _ in 0..6000 {
            // One bag grows large.
            let key = bytes(if rng.random_bool(0.4) { 1 } else { rng.random_range(1..3000) });
            let item = bytes(rng.random_range(0..8000));
            match rng.random_range(0..100) {
                0..20 => {
                    let value = vec![rng.random(); rng.random_range(0..9000)];
                    state.put(VALUES, &key, &value).unwrap();
                    model.values.insert(key, value);
                }
                20..25 => {
                    state.remove(VALUES, &key).unwrap();
                    model.values.remove(&key);
                }
                25 if key != bytes(1) || round == 9 => {
                    state.remove(BAGS, &key).unwrap();
                    model.bags.remove(&key);
                }
                choice => {
                    let bag = model.bags.entry(key.clone()).or_default();
                    let (counts, weight) =
                        (bag.entry(item.clone()).or_default(), rng.random_range(-2..4));
                    assert_eq!(state.add(BAGS, &key, &item, weight).unwrap(), *counts);
                    counts.weight += weight;
                    if choice > 80 {
                        state.annotate(BAGS, &key, &item, choice).unwrap();
                        counts.note = choice;
                    }
                    if counts.weight <= 0 {
                        bag.remove(&item);
                    }
                    if bag.is_empty() {
                        model.bags.remove(&key);
                    }
                }
            }
        }
        if round % 4 != 2 {
            saved = (save(&mut state), model.clone());
        }
        if round % 2 == 0 {
            spills += state.spills();
            drop(state);
            (state, model) = (open(dir.path(), Some(saved.0)).unwrap(), saved.1.clone());
        }
        for key in (1..3000).step_by(7).map(bytes) {
            assert_eq!(state.get(VALUES, &key).unwrap(), model.values.get(&key).map(Vec::as_slice));
            let after = bytes(rng.random_range(0..16) * 250);
            let all = model.bags.get(&key).cloned().unwrap_or_default();
            assert!(items(&mut state, &key, None) == Vec::from_iter(all.clone()));
            let later: Vec<_> = all.into_iter().filter(|(item, _)| *item > after).collect();
            assert!(items(&mut state, &key, Some(&after)) == later);
            let next =
                model.bags.range(key.clone()..).next().map(|(key, _)| Bytes::from_slice(key));
            assert!(state.first_key(BAGS, Bound::Included(&key)) == next);
        }
    }
    assert!(spills > 10);
    assert!(!dir.path().join("s.state-0").exists(), "the journal was never rewritten");
}

#[test]
fn checkpoint_costs_what_changed() {
    let dir = tempfile::tempdir().unwrap();
    let mut state = open(dir.path(), None).unwrap();
    let length = || std::fs::metadata(dir.path().join("s.state-0")).unwrap().len();
    (1..5000).for_each(|item| _ = state.add(BAGS, b"key", &bytes(item), 1).unwrap());
    save(&mut state);
    let before = length();
    state.add(BAGS, b"key", b"one more", 1).unwrap();
    save(&mut state);
    assert!(length() - before < 50);
}

#[test]
fn keys_expire_by_their_last_write_also_after_a_restore() {
    let dir = tempfile::tempdir().unwrap();
    let mut state = open(dir.path(), None).unwrap();
    for (time, key) in [(10, b"a"), (10, b"b"), (20, b"a")] {
        state.set_time(time);
        state.put(VALUES, key, b"v").unwrap();
        state.add(BAGS, key, b"item", 1).unwrap();
    }
    let mut state = open(dir.path(), Some(save(&mut state))).unwrap();
    state.expire(&[VALUES, BAGS], 15).unwrap();
    assert!(
        state.get(VALUES, b"a").unwrap().is_some() && state.get(VALUES, b"b").unwrap().is_none()
    );
    assert_eq!((items(&mut state, b"a", None).len(), items(&mut state, b"b", None).len()), (1, 0));
}

#[test]
fn any_damage_to_a_journal_is_found() {
    let dir = tempfile::tempdir().unwrap();
    let mut state = open(dir.path(), None).unwrap();
    state.put(VALUES, b"key", b"value").unwrap();
    state.add(BAGS, b"key", b"item", 2).unwrap();
    let (end, path) = (save(&mut state), dir.path().join("s.state-0"));
    let good = std::fs::read(&path).unwrap();
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 1 << (at % 8);
        for bad in [&flipped[..], &good[..at]] {
            std::fs::write(&path, bad).unwrap();
            assert_eq!(
                open(dir.path(), Some(end)).err().map(|e| e.kind()),
                Some(ErrorKind::Corrupt),
                "{at}"
            );
        }
    }
}
