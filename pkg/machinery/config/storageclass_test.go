package config_test

import "testing"

func TestTheClassNamesADeclaredDisk(t *testing.T) {
	const disk = "volumes: {data: {disk: {serial: a}}}"
	wantFaults(t, oneNode+"addons: {storage: {volume: /var/mnt/data}}\n", "5:28 is not a volume's name")
	wantFaults(t, oneNode+"    "+disk+"\naddons: {storage: {volume: date}}\n", `6:28 no node has the volume "date"`)
	parse(t, oneNode+"    "+disk+"\naddons: {storage: {volume: data}}\n")
	parse(t, oneNode+"defaults: {"+disk+"}\naddons: {storage: {volume: data}}\n")
	parse(t, oneNode+"addons: {storage: {enabled: false, volume: data}}\n")
}
