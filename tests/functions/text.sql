-- Strings, regular expressions, hashes and encodings.

CONCAT('a', 'b', 'c')
'a' || 'b'
SUBSTRING('abcdef' FROM -2)
POSITION('b' IN 'abcb' FROM 3)
TRIM(LEADING FROM '  a ')
REGEXP_REPLACE('foobar', '(o)', '$1\1')
REGEXP_EXTRACT('order-17/eu', '(?<id>\d+)/(\w+)$', 2)
INITCAP('hELLO wORLD_x 1ab éa it''s')
INSTR('abcb', 'b', -1, 1)
SPLIT_INDEX('a,b', 44, 1)
FROM_BASE64('aGk')
FROM_BASE64('/w==')
TO_BASE64(x'ff00')
MD5(x'00')
SHA1(x'00')
DECODE(x'e961', 'US-ASCII')
DECODE(x'e961', 'ISO-8859-1')
DECODE(x'e961', 'UTF-8')
DECODE(x'fffee900', 'UTF-16')
DECODE(x'00e9', 'UTF-16')
DECODE(x'00e900', 'UTF-16BE')
CHAR_LENGTH(UUID())
'a_c' LIKE 'a\_c'
'a_c' LIKE 'a#_c' ESCAPE '#'
'a.c' SIMILAR TO 'a_c|x'
! FROM_BASE64('a!b')
! SHA2('a', 1)
! 'ab' LIKE 'a#b' ESCAPE '#'

FROM (VALUES (1, 'abcdef', 'cd', 2, 3), (2, 'abcabc', 'bc', 3, 2), (3, 'abcdef', 'xy', 0, 2),
 (4, 'abcdef', 'f', -2, 1), (5, 'abcdef', 'a', -7, 3), (6, 'abcdef', 'xy', 2, -1), (7, 'abcdef', '', 2, 0),
 (8, 'abcdef', 'xyz', 9, 20), (9, '', '', 1, 1), (10, '', 'x', 3, 1), (11, 'é😀b straße b', 'b', 4, 2),
 (12, ' aa b,aa ', 'a', 6, 1), (13, 'aaaa', 'aa', 1, 2), (14, CAST(NULL AS STRING), 'a', 1, 1),
 (15, 'abc', CAST(NULL AS STRING), 353, 1), (16, 'abc', 'b', CAST(NULL AS INT), 1),
 (17, 'abc', 'b', 1, CAST(NULL AS INT)), (18, '😀😀', 'é', 3, 1)) AS t (id, s, x, i, n)
s || x
CONCAT(s, '-', x)
CONCAT(s)
CONCAT_WS(x, s, 'k', s)
CHAR_LENGTH(s)
CHARACTER_LENGTH(x)
UPPER(s)
LOWER(UPPER(s))
INITCAP(s)
REVERSE(s)
REPEAT(x, n)
TRIM(s)
LTRIM(s)
RTRIM(s)
TRIM(BOTH x FROM s)
TRIM(LEADING ' a' FROM s)
TRIM(TRAILING FROM s)
SUBSTRING(s FROM i)
SUBSTRING(s FROM i FOR n)
SUBSTRING(s, i, n)
SUBSTR(s, i)
SUBSTR(s, i, n)
LEFT(s, i)
RIGHT(s, i)
OVERLAY(s PLACING x FROM i)
OVERLAY(s PLACING x FROM i FOR n)
REPLACE(s, x, '-')
REPLACE(s, 'b', x)
LPAD(s, i, x)
RPAD(s, i, x)
LPAD(x, 9, s)
RPAD(x, 9, s)
POSITION(x IN s)
POSITION(x IN s FROM i)
LOCATE(x, s)
LOCATE(x, s, i)
INSTR(s, x)
INSTR(s, x, i)
INSTR(s, x, i, 2)
ASCII(s)
ASCII(CHR(i + 64))
CHR(i * 20 + 33)
SPLIT(s, x)
CARDINALITY(SPLIT(s, 'b'))
SPLIT_INDEX(s, x, n)
SPLIT_INDEX(s, 'b', 0)
SPLIT_INDEX(s, '', 1)
HEX(s)
HEX(i)
BIN(i)
TO_BASE64(s)
FROM_BASE64(TO_BASE64(s))
MD5(s)
SHA1(s)
SHA224(s)
SHA256(s)
SHA384(s)
SHA512(s)
SHA2(s, 224)
SHA2(s, 512)
SHA2(s, CASE WHEN id < 5 THEN 256 WHEN id < 12 THEN 384 END)
TO_BASE64(ENCODE(s, 'US-ASCII'))
TO_BASE64(ENCODE(s, 'ISO-8859-1'))
TO_BASE64(ENCODE(s, 'UTF-8'))
TO_BASE64(ENCODE(s, 'UTF-16'))
TO_BASE64(ENCODE(s, 'UTF-16BE'))
DECODE(ENCODE(s, 'utf-16le'), 'UTF-16LE')

-- Where Java's regular expressions differ from Rust's, and where they agree.
FROM (VALUES (1, 'foo12bar', '(\d)(\d)'), (2, 'baaac', 'a*'), (3, 'abc', ''), (4, '', 'x*'), (5, 'é1٣_', '\w'),
 (6, 'é1٣_', '[\D]'), (7, 'é1٣_', '(?U)\d'), (8, 'Éé Aa', '(?i)é|a'), (9, 'Éé', '(?iu)é'), (10, 'aA', '(?i:a)A'),
 (11, 'a.b*c', '\Q.b*\E'), (12, 'a<b>', '\<(b)\>'), (13, 'a:p]-', '[[:p]]'), (14, 'a]b', '[]]'), (15, 'a-b.c!', '[\w-.]+'),
 (16, 'é a!', '\p{Alpha}|\p{Punct}'), (17, 'é中a', '\p{IsHan}|\p{Ll}+'), (18, 'abc', '[a-c&&[^b]]'), (19, 'fa', '(x)?f'),
 (20, 'a b', '\h'), (21, 'ab ab', '\bab\b'), (22, 'aaa', 'a{1,2}?'), (23, 'a~b', '[~~]'), (24, 'aé', '\x{e9}|\u0061'),
 (25, CAST(NULL AS STRING), 'a'), (26, 'a', CAST(NULL AS STRING))) AS t (id, s, p)
REGEXP(s, p)
REGEXP_REPLACE(s, p, '<$0>')
REGEXP_EXTRACT(s, p)
REGEXP_EXTRACT(s, p, 1)
REGEXP_EXTRACT(s, p, 3)
REGEXP_EXTRACT(s, p, -1)
REGEXP_REPLACE(s, 'a', p)
HEX(REGEXP_REPLACE(s || CHR(10), '$', '-'))
HEX(REGEXP_EXTRACT(s || CHR(13) || CHR(10), '(.)$', 1))
HEX(REGEXP_EXTRACT(s || CHR(10), '(\s*)\Z', 1))
HEX(REGEXP_REPLACE(s || CHR(13) || s, '^.*', '-'))
HEX(REGEXP_REPLACE(s || CHR(13) || s, '(?s)^.*', '-'))
HEX(REGEXP_REPLACE(s || CHR(10) || 'z', '(?m)^.|.$', '-'))

FROM (VALUES (1, 'a_c', 'a\_c', 'a#_c'), (2, 'a\bc', 'a\_c', 'a\_c'), (3, 'a%', 'a\%', '_#%'), (4, 'abc', 'a%', 'a##%'),
 (5, 'a#c', '%', 'a##%'), (6, '', '', '%'), (7, 'a\', '%\', '_'), (8, CAST(NULL AS STRING), 'a', 'a'),
 (9, 'a', CAST(NULL AS STRING), CAST(NULL AS STRING))) AS t (id, s, p, q)
s LIKE p
s NOT LIKE p
s LIKE q ESCAPE '#'
s LIKE 'a%'
s LIKE 'a\%'
s LIKE '_\_c'
s LIKE '%#%' ESCAPE '#'
s LIKE 'a\b_' ESCAPE '#'

FROM (VALUES (1, 'abc', 'a%'), (2, 'abc', 'b'), (3, 'abc', 'a.c'), (4, 'abc', '(a|b)+_'), (5, 'abc', 'a|abc'),
 (6, 'aac', 'a{2}[b-d]'), (7, 'a1', '[[:ALPHA:]][[:digit:]]'), (8, 'a1', 'a\d'), (9, 'a\d', 'a\d'), (10, 'a$', 'a$'),
 (11, 'a', '[^b]'), (12, 'a%', 'a#%'), (13, '', ''), (14, 'ac', 'ab?c*'), (15, CAST(NULL AS STRING), 'a'),
 (16, 'a', CAST(NULL AS STRING))) AS t (id, s, p)
s SIMILAR TO p
s NOT SIMILAR TO p
s SIMILAR TO p ESCAPE '#'
s SIMILAR TO 'a(b|1)%'

FROM (VALUES (1, 'a=1,b,c=,a=2=3,,d=4,'), (2, ''), (3, ',,'), (4, 'a:1;b:2'), (5, '=x'), (6, CAST(NULL AS STRING))) AS t (id, s)
CARDINALITY(STR_TO_MAP(s))
ARRAY_SORT(MAP_KEYS(STR_TO_MAP(s)))
ARRAY_SORT(MAP_VALUES(STR_TO_MAP(s)))
STR_TO_MAP(s)['a']
STR_TO_MAP(s, '[;,]', ':|=')['b']
ARRAY_SORT(MAP_KEYS(STR_TO_MAP(s, '|', ':')))

FROM (VALUES (1, 'HTTP://u:p@Host.com:80/a/../b c?x=1&y=%20&x=2#r'), (2, 'https://h'), (3, 'http://h?'), (4, 'http://h/?xy=1&y'),
 (5, 's3://h/a'), (6, 'h/a'), (7, 'http://h:x/a'), (8, 'http://[::1]:8/a#'), (9, 'file:///a'), (10, 'file:/a?y='),
 (11, 'mailto:a@b'), (12, 'http://a@b@c/d'), (13, ' ftp://h/a '), (14, ''), (15, CAST(NULL AS STRING))) AS t (id, u)
PARSE_URL(u, 'PROTOCOL')
PARSE_URL(u, 'AUTHORITY')
PARSE_URL(u, 'USERINFO')
PARSE_URL(u, 'HOST')
PARSE_URL(u, 'FILE')
PARSE_URL(u, 'PATH')
PARSE_URL(u, 'QUERY')
PARSE_URL(u, 'REF')
PARSE_URL(u, 'host')
PARSE_URL(u, 'QUERY', 'x')
PARSE_URL(u, 'QUERY', 'y')
PARSE_URL(u, 'HOST', 'x')
