//! Generates expressions, parses them into trees, evaluates them and counts their words.
//! Arguments: the rounds, and a seed.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Number(i64),
    Word(String),
    Sign(char),
}

enum Tree {
    Leaf(Token),
    Node(char, Box<Tree>, Box<Tree>),
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.0 >> 33) % limit
    }

    fn expression(&mut self, depth: u32) -> String {
        match self.below(if depth == 0 { 3 } else { 12 }) {
            0 => self.below(1000).to_string(),
            1 | 2 => (0..=self.below(2)).map(|_| (b'a' + self.below(9) as u8) as char).collect(),
            3 => format!("({})", self.expression(depth - 1)),
            dice => {
                let sign = ['+', '+', '+', '+', '-', '*', '*', '/'][dice as usize - 4];
                format!("{} {sign} {}", self.expression(depth - 1), self.expression(depth - 1))
            }
        }
    }
}

fn scan(text: &str) -> Vec<Token> {
    let (mut tokens, mut rest) = (Vec::new(), text.chars().peekable());
    while let Some(first) = rest.next() {
        if first.is_alphanumeric() {
            let mut word = String::from(first);
            while let Some(next) = rest.next_if(|c| c.is_alphanumeric()) {
                word.push(next);
            }
            tokens.push(word.parse().map(Token::Number).unwrap_or(Token::Word(word)));
        } else if !first.is_whitespace() {
            tokens.push(Token::Sign(first));
        }
    }
    tokens.reverse();
    tokens
}

fn parse(tokens: &mut Vec<Token>, levels: &[&str]) -> Tree {
    let Some((signs, tighter)) = levels.split_first() else {
        return match tokens.pop().expect("an operand") {
            Token::Sign(_) => {
                let inner = parse(tokens, &["+-", "*/"]);
                tokens.pop();
                inner
            }
            token => Tree::Leaf(token),
        };
    };
    let mut left = parse(tokens, tighter);
    while let Some(&Token::Sign(sign)) = tokens.last() {
        if !signs.contains(sign) {
            break;
        }
        tokens.pop();
        left = Tree::Node(sign, Box::new(left), Box::new(parse(tokens, tighter)));
    }
    left
}

fn evaluate(tree: &Tree, uses: &mut BTreeMap<String, i64>) -> i64 {
    match tree {
        Tree::Leaf(Token::Number(value)) => *value,
        Tree::Leaf(Token::Word(word)) => *uses.entry(word.clone()).and_modify(|n| *n += 1).or_insert(1),
        Tree::Leaf(sign) => panic!("{sign:?} is no operand"),
        Tree::Node(sign, left, right) => {
            let (left, right) = (evaluate(left, uses), evaluate(right, uses));
            match sign {
                '+' => left.wrapping_add(right),
                '-' => left.wrapping_sub(right),
                '*' => left.wrapping_mul(right),
                _ => left.checked_div(right).unwrap_or(0),
            }
        }
    }
}

fn main() {
    let argument = |n| std::env::args().nth(n).map_or(1, |word| word.parse().expect("a number"));
    let (mut dice, mut uses, mut sum) = (Dice(argument(2)), BTreeMap::new(), 0);
    for _ in 0..argument(1) {
        let tree = parse(&mut scan(&dice.expression(6)), &["+-", "*/"]);
        sum ^= evaluate(&tree, &mut uses);
    }
    println!("{} words, sum {sum}", uses.len());
}
