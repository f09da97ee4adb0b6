# A log's analysis and permutations, which share no code with tcl.tcl.
proc permutations {items} {
    if {[llength $items] < 2} { return [list $items] }
    set index -1
    foreach item $items {
        incr index
        foreach rest [permutations [lreplace $items $index $index]] { lappend all [linsert $rest 0 $item] }
    }
    return $all
}
proc note {name host size} {
    upvar $name totals
    dict incr totals $host $size
}
proc work {} {
    set i 0
    while {[incr i] < 4000} { append log "host[expr {$i * $i % 97}] GET /page/[expr {$i % 13}] [expr {$i * 37 % 5000}]\n" }
    foreach line [split [string trim $log] \n] {
        lassign $line host method path size
        if {[string match */1* $path] && [regexp {(\d+)$} $path -> page]} { incr size $page }
        note totals [string range $host 2 end] $size
    }
    list [lsort -stride 2 -index 1 -integer $totals] [lindex [lsort [permutations {g c a f b e d}]] 1000]
}
work
