from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

x, y = load_digits(return_X_y=True)
for model in (RidgeClassifier(), KNeighborsClassifier(), MLPClassifier(random_state=0)):
    scores = cross_val_score(make_pipeline(PCA(30, random_state=0), model), x, y, n_jobs=2)
    print(round(scores.mean(), 3))
