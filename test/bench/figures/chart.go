package figures

import "fmt"

const (
	chartWidth = 680
	margin     = 16
	rowHeight  = 62
	barHeight  = 15
	longestBar = 480
)

// chart draws two bars for each figure, the longer of them at full length.
func chart(medians map[string]Pair[float64]) []byte {
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
`, chartWidth, margin+rowHeight*len(medians))
	y := margin
	for _, f := range all {
		pair, ok := medians[f.name]
		if !ok {
			continue
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", margin, y+10, f.title)
		bar := func(top int, value float64, label, colour string) {
			length := longestBar * value / max(pair.Keelson, pair.Baseline)
			svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/><text x="%.0f" y="%d">%s, %s</text>`+"\n",
				margin, top, length, barHeight, colour, margin+length+6, top+12, label, f.text(value))
		}
		other := "kubeadm"
		if f.name == Ready {
			other = "etcd and apiserver"
		}
		bar(y+16, pair.Keelson, "Keelson", "#1f6f8b")
		bar(y+18+barHeight, pair.Baseline, other, "#b4b9bf")
		y += rowHeight
	}
	return append(svg, "</svg>\n"...)
}
