package budget

var ParseRate = parseRate
