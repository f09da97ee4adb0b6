# Procedures, lists, dictionaries, strings and regular expressions.
proc collatz {n} { expr {$n == 1 ? 0 : 1 + [collatz [expr {$n % 2 ? 3 * $n + 1 : $n / 2}]]} }
proc anagrams {count} {
    for {set i 1} {$i <= $count} {incr i} {
        set word [string map {0 o 1 i 2 r 3 s 4 t 5 n} [format %x [expr {$i * 7919 % 100003}]]]
        dict lappend groups [join [lsort [split $word ""]] ""] $word
    }
    return $groups
}
proc longer {a b} { expr {[llength $b] - [llength $a]} }
proc work {} {
    for {set n 1} {$n < 1600} {incr n} { incr lengths([collatz $n]) }
    set groups [lsort -command longer [dict values [anagrams 18000]]]
    set matches [regsub -all {([aeio])([rst]+)} [join [lrange $groups 0 300]] {\2\1} text]
    list [lsort -integer -stride 2 [array get lengths]] $matches [string toupper $text]
}
work
