package policy

// XidList is the Xids that a rule answers to.
type XidList []int
