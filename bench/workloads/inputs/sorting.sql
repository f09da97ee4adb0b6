CREATE INDEX by_body ON lines(body COLLATE NOCASE);
CREATE INDEX by_author ON lines(author, length(body) DESC);
CREATE TABLE words AS
    WITH RECURSIVE split(line, word, rest) AS (
        SELECT rowid, '', body || ' ' FROM lines WHERE author < 160
        UNION ALL SELECT line, substr(rest, 1, instr(rest, ' ') - 1), substr(rest, instr(rest, ' ') + 1) FROM split WHERE rest != '')
    SELECT line, word FROM split WHERE word != '';
CREATE INDEX by_word ON words(word, line);
SELECT word, count(*) FROM words GROUP BY word ORDER BY 2 DESC, 1 LIMIT 100;
SELECT author, count(DISTINCT word) FROM words JOIN lines ON lines.rowid = line GROUP BY author ORDER BY 2, 1 LIMIT 50;
SELECT upper(substr(body, 1, 20)) FROM lines ORDER BY replace(body, 'e', ''), rowid;
SELECT sum(place * author) FROM (SELECT author, rank() OVER (PARTITION BY author % 10 ORDER BY body) AS place FROM lines);
SELECT count(*) FROM lines WHERE body LIKE '%ee%t_a%';
COMMIT;
