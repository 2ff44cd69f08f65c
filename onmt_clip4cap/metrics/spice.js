// Serves SPICE's own classes to spice.py: a line of JSON in, a line of JSON out.
// SPICE's command line would load its models again for every set of captions.
var spice = Packages.edu.anu.spice;

function unprotected(member) {
  member.setAccessible(true);
  return member;
}

var parser = new spice.SpiceParser(null, java.lang.Runtime.getRuntime().availableProcessors(), true);
var synonyms = unprotected(parser.getClass().getDeclaredField("synonyms")).get(parser);
var generateTuples = unprotected(
  parser.getClass().getDeclaredMethod("generateTuples", java.util.List.class)
);

function toList(array) {
  return new java.util.ArrayList(Java.to(array, "java.util.List"));
}

// Merges synonymous objects, attributes and relations in one scene graph.
function merged(tuples) {
  var graph = new spice.SceneGraph(synonyms, true);
  tuples.forEach(function (tuple) { graph.addTuple(toList(tuple)); });
  return new spice.TupleSet(graph);
}

var services = {
  parse: function (captions) {
    var tuples = generateTuples.invoke(parser, toList(captions));
    return captions.map(function (caption) { return Java.from(tuples.get(caption)).map(Java.from); });
  },
  score: function (hypothesis, references) {
    return new spice.Evaluation(merged(hypothesis), merged(references), false, true).f;
  },
};

var requests = new java.io.BufferedReader(new java.io.InputStreamReader(java.lang.System.in, "UTF-8"));
var answers = new java.io.PrintStream(java.lang.System.out, true, "UTF-8");
java.lang.System.setOut(java.lang.System.err);
for (var line = requests.readLine(); line !== null; line = requests.readLine()) {
  var request = JSON.parse(line);
  answers.println(JSON.stringify(services[request[0]].apply(null, request.slice(1))));
}
