# shellcheck shell=bash
# Makes the files that the commands of programs.txt read, in the working directory.

cat /usr/share/common-licenses/{GPL-3,LGPL-2.1,Apache-2.0,GFDL-1.3,MPL-2.0} >text
sed 's/software/programs/; /^$/d' text >other
diff -u text other >changes || true
seq 1 20000 | awk '{ print ($1 * 7919) % 10007, $1 / 7, "item" $1 % 97 }' >numbers
printf 'Gr\303\274\303\237e aus K\303\266ln, \303\207a va, \303\211t\303\251\n' >accents
awk 'BEGIN { printf "[" } { printf "%s{\"id\":%d,\"value\":%s,\"name\":\"%s\"}", (NR > 1 ? "," : ""), $1, $2, $3 } END { print "]" }' numbers >data.json
awk 'BEGIN { print "<list>" } NR <= 2000 { print "<item id=\"" $1 "\">" $3 "</item>" } END { print "</list>" }' numbers >data.xml
cat >sort.xsl <<'END'
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:output method="html" encoding="ISO-8859-2"/>
  <xsl:template match="/"><ul><xsl:for-each select="//item"><xsl:sort select="@id" data-type="number"/>
    <li>&#x105;<xsl:value-of select="concat(., position())"/></li></xsl:for-each></ul></xsl:template>
</xsl:stylesheet>
END
cat >program.c <<'END'
static int steps(long n) { return n == 1 ? 0 : 1 + steps(n % 2 ? 3 * n + 1 : n / 2); }
int longest(int limit) { int best = 0; for (int n = 1; n < limit; n++) if (steps(n) > best) best = steps(n); return best; }
END
cat >grammar.y <<'END'
%token NUMBER
%left '+'
%left '*'
%%
sum: sum '+' sum | sum '*' sum | '(' sum ')' | NUMBER;
END
cc -O2 -g -c program.c
cc -O2 -S program.c
mkdir -p tree/{a,b/c}
cp text numbers tree/a
cp other tree/b/c
for tool in gzip bzip2 xz zstd; do "$tool" -c text >"text.$tool"; done
convert -size 320x240 -seed 1 plasma:fractal -depth 8 picture.ppm
convert picture.ppm picture.png
convert picture.ppm picture.jpg
ffmpeg -v error -f lavfi -i 'sine=440:d=2' -f lavfi -i 'anoisesrc=d=2:seed=1:r=44100' -filter_complex amerge -bitexact sound.wav
ffmpeg -v error -f lavfi -i 'testsrc2=s=320x240:d=1' -pix_fmt yuv420p video.y4m
ffmpeg -v error -i video.y4m -c:v libaom-av1 -cpu-used 8 video.ivf
ffmpeg -v error -i video.y4m -c:v libx264 video.mp4
echo 'digraph { source -> object -> module -> sandbox; library -> module; sandbox -> source [label="traps"] }' >graph.dot
dot -Tpdf graph.dot >graph.pdf
openssl genrsa -out key.pem 2048 2>/dev/null
git init -q repository
cp text numbers repository
git -C repository add .
git -C repository -c user.name=Halite -c user.email=halite@example.org commit -qm 'Add two files'
cp other repository/text
